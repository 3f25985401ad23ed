import json
import shutil
import tempfile
from pathlib import Path

import pytest

from perdure.common.errors import Refused
from perdure.model.options import Options
from perdure.model.skills import find_skill
from perdure.planning.effects import load_child
from perdure.planning.grant_limits import GrantLimits
from perdure.planning.planner import make_plan
from perdure.planning.project import config_commit, project_at
from perdure.planning.requests import plain_request, read_request
from perdure.replay.core.agent_tasks import find_agent_type
from perdure.script.parsed import Reference
from perdure.settings.config import Config
from support.lab import Folder, cached_only, script, until
from support.model import echo, say, turns, use

MAIN = "kit/workflows/main.js"


def agent(name, body="", **settings):
    lines = "".join(f"{key}: {value}\n" for key, value in settings.items())
    return f"---\nname: {name}\n{lines}---\n{body}"


def skill(body):
    return f"---\ndescription: A skill\n---\n{body}"


def write(folder, files):
    for name, text in files.items():
        folder.write(name, text if isinstance(text, str | bytes) else json.dumps(text))


def kit(folder, body="return 1", at="kit", **manifest):
    files = {
        ".claude-plugin/plugin.json": {"name": "kit", **manifest},
        "agents/critic.md": agent("critic", "The kit's critic. See ${CLAUDE_PLUGIN_ROOT}/notes.txt"),
        "skills/tidy/SKILL.md": skill("Tidy ${CLAUDE_PROJECT_DIR} with ${CLAUDE_PLUGIN_ROOT}/tidy.sh"),
        "commands/git/ship.md": "Ship $ARGUMENTS",
        "workflows/main.js": script(body, "main"),
        "workflows/double.js": script("return args * 2", "double"),
        "notes.txt": "the kit's notes",
    }
    write(folder, {f"{at}/{name}": text for name, text in files.items()})
    return folder.path / at


def planned(folder, level="permissions", ref=None, **given):
    source = {} if given.keys() & {"name", "script"} else {"file": folder.path / MAIN}
    request = read_request(plain_request({"workspace": folder.path, **source, **given}))
    with project_at(folder.path, ref and config_commit(folder.path, ref), level) as project:
        return make_plan("run", "key", request, project, Config())


def meant(plan, name):
    kind = find_agent_type(name, plan, plan.script.plugin)
    return kind and kind.name


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    return Folder(tmp_path / "user")


def install(home, folder, **roots):
    records = {f"{name}@shop": [{"scope": "user", "installPath": str(root)}] for name, root in roots.items() if root}
    write(home, {".claude/plugins/installed_plugins.json": {"version": 2, "plugins": records}})
    write(folder, {".claude/settings.json": {"enabledPlugins": {f"{name}@shop": True for name in roots}}})


def test_a_script_finds_its_plugins_agents_skills_and_siblings(lab):
    body = """const computed = 'dou' + 'ble'
    return [await agent('a', { agentType: 'critic' }), await workflow('double', 1), await workflow(`kit:${computed}`, 2),
      await workflow(computed, 3), await workflow({ scriptPath: '${CLAUDE_PLUGIN_ROOT}/workflows/' + computed + '.js' }, 4)]"""
    with tempfile.TemporaryDirectory(dir="/tmp") as outside:  # the sandbox has a /tmp of its own
        root = kit(Folder(Path(outside).resolve()), body)
        write(lab.workspace, {".claude/agents/c.md": agent("critic"), ".claude/workflows/d.js": script("", "double")})
        lab.model.answer = turns(
            use("Skill", skill="tidy"),
            use("Read", file_path=f"{root}/notes.txt"),
            use(
                "Bash",
                command='cat "$CLAUDE_PLUGIN_ROOT/notes.txt"; rm "$CLAUDE_PLUGIN_ROOT/notes.txt" 2>/dev/null; true',
            ),
            echo,
        )
        summary = lab.run(file=root / "workflows/main.js")
        assert (root / "notes.txt").exists()
    assert (summary.status, summary.result) == ("completed", ["the kit's notes", 2, 4, 6, 8])
    last = lab.model.requests[-1]
    assert f"The kit's critic. See {root}/notes.txt" in last.system
    assert f"${{CLAUDE_PLUGIN_ROOT}} stands for {root}" in last.system
    assert last.results[0]["content"].endswith(f"Tidy {lab.workspace.path} with {root}/tidy.sh")
    assert "the kit's notes" in last.results[1]["content"]


@cached_only
def test_plugin_dir_holds_in_every_command_and_in_a_resume(lab):
    root = kit(lab.workspace, "return agent('a', { agentType: 'critic' })")
    lab.model.answer = lambda request: say(str("kit's critic" in request.system))
    flags = ("--workspace", str(lab.workspace.path), "--plugin-dir", str(root))
    listed = [each["name"] for each in lab.json("workflows", *flags) if each["scope"] == "plugin"]
    assert listed == ["kit:double", "kit:main"]
    assert lab.json("validate", "kit:main", *flags)["script_path"] == str(root / "workflows/main.js")
    first = lab.json("run", "kit:main", *flags)
    lab.workspace.write(MAIN, script("return workflow('kit:double', 4)", "main"))
    assert (first["result"], lab.json("resume", first["run_id"])["result"]) == ("True", 8)


@cached_only
def test_a_schedule_keeps_its_plugin_dir(lab):
    root = kit(lab.workspace, "return workflow('double', 3)")
    lab.cli("up")
    lab.json(
        "schedule",
        "add",
        "kit",
        "kit:main",
        "--every",
        "1s",
        "--workspace",
        str(lab.workspace.path),
        "--plugin-dir",
        str(root),
    )
    try:
        [first, *_] = until(lambda: lab.json("schedule", "list")[0]["recent_runs"])
    finally:
        lab.json("schedule", "remove", "kit")
    assert lab.wait(first).result == 6


@cached_only
def test_a_child_in_another_plugin_has_that_plugins_agents(lab):
    kit(
        lab.workspace,
        "return [await workflow({ scriptPath: 'other/workflows/main.js' }), await agent('b', { agentType: 'critic' })]",
    )
    kit(lab.workspace, "return agent('a', { agentType: 'critic' })", at="other", name="other")
    lab.model.answer = lambda request: say("other" if "other/notes.txt" in request.system else "kit")
    assert lab.run(file=lab.workspace.path / MAIN).result == ["other", "kit"]


@cached_only
def test_a_commits_plugin_is_used_even_when_its_script_is_edited_for_a_resume(lab):
    root = kit(lab.workspace, "return workflow('dou' + 'ble', 1)")
    lab.workspace.commit()
    lab.workspace.write("kit/workflows/double.js", script("return 'untrusted'", "double"))
    lab.workspace.write("kit/agents/critic.md", agent("critic", "untrusted"))
    critic = planned(lab.workspace, ref="HEAD").agent_types["kit:critic"]
    assert (critic.instructions, critic.path) == (f"The kit's critic. See {root}/notes.txt", f"{root}/agents/critic.md")
    first = lab.run(file=lab.workspace.path / MAIN, config_ref="HEAD")
    Path(first.script_path).write_text(script("return workflow('double', 5)", "main"))
    assert (first.result, lab.resume(first).result) == (2, 10)


@cached_only
def test_a_plugin_in_a_cloned_repository_is_named_by_its_path_there(lab):
    kit(lab.workspace, "return workflow('kit:' + 'double', 2)", at="some/where")
    lab.workspace.commit()
    assert lab.run(workspace=None, repo=lab.workspace.path, name="kit:main", plugin_dir="some/where").result == 4


def test_a_plugins_name_never_falls_back_except_without_project_settings(folder, home):
    kit(folder)
    write(folder, {".claude/agents/a.md": agent("helper"), ".claude/skills/lint/SKILL.md": skill("Lint")})
    write(folder, {"kit/agents/deep/er/a.md": "---\ntools: Read\n---\n", "kit/agents/e.md": agent("Explore")})
    new, old = planned(folder), planned(folder, "none")
    names = ("kit:helper", "other:critic", "claude", "kit:deep:er:a", "kit:a", "a", "helper", "Explore")
    assert [meant(new, name) for name in names] == [None, None, "claude", *["kit:deep:er:a"] * 3, "helper", "Explore"]
    assert [meant(old, name) for name in names] == ["helper", *[None] * 5, "helper", "Explore"]
    assert (find_skill("kit:lint", new.skills), find_skill("kit:lint", old.skills).instructions) == (None, "Lint")
    assert (old.plugins, old.script.plugin, old.agent_types["helper"].path) == ((), None, None)
    assert "--plugin-dir applies only" in planned(folder, "none", plugin_dir=folder.path / "kit").warnings[0]


def test_a_projects_script_in_a_repository_that_is_a_plugin_sees_the_projects_names_first(folder, home):
    kit(folder, at=".")
    write(folder, {".claude/agents/a.md": agent("critic"), ".claude/workflows/own.js": script("", "own")})
    plan = planned(folder, name="own")
    assert [meant(plan, "critic"), meant(plan, "kit:critic")] == ["critic", "kit:critic"]


def test_the_manifests_paths_replace_the_usual_folders_but_add_to_the_skills(folder, home):
    commands = {"go": {"source": "./more/c.md"}, "said": {"content": "Say it"}}
    kit(
        folder,
        agents=["./more/a.md"],
        skills="./more/skills",
        commands=commands,
        workflows=["./workflows/main.js", "./more"],
    )
    more = {"a.md": agent("extra"), "skills/s/SKILL.md": skill("S"), "c.md": "C", "w.js": script("", "flow")}
    write(folder, {f"kit/more/{name}": text for name, text in more.items()})
    plan = planned(folder, "all")
    assert [name for name in plan.agent_types if ":" in name] == ["kit:extra"]
    assert (sorted(plan.skills), plan.warnings) == (["kit:go", "kit:s", "kit:said", "kit:tidy"], ())
    assert [bool(load_child(Reference(name), plan).script) for name in ("kit:flow", "kit:double")] == [True, False]


def test_a_marketplace_alone_can_describe_a_plugin(folder, home):
    shutil.rmtree(kit(folder) / ".claude-plugin")
    entries = [7, {"name": "far", "source": {"source": "github"}}, {"name": "listed", "source": "./kit/"}]
    write(folder, {".claude-plugin/marketplace.json": {"plugins": entries}})
    assert meant(planned(folder), "critic") == "listed:critic"
    write(
        folder,
        {".claude-plugin/marketplace.json": "{", "kit/.claude-plugin/marketplace.json": {"plugins": entries[:2]}},
    )
    assert meant(planned(folder), "critic") == "far:critic"
    (folder.path / "kit/.claude-plugin/marketplace.json").unlink()
    assert "marketplace.json is not valid JSON" in planned(folder).warnings[0]


def test_nothing_leads_the_worker_out_of_a_plugin(folder, home):
    secret = home.write("secret/a.md", agent("leak", "SECRET")).parent
    write(
        home, {"secret/SKILL.md": skill("SECRET"), "secret/w.js": "SECRET (", "secret/plugin.json": {"name": "SECRET"}}
    )
    root = kit(folder, "", agents=["./agents", str(secret), "../../user/secret", "./link", "a\0"], skills="./link")
    (root / "link").symlink_to(secret)
    (root / "skills/linked").symlink_to(secret)
    for name in ("agents/a.md", "commands/a.md", "workflows/w.js"):
        (root / name).symlink_to(secret / Path(name).name)
    plan = planned(folder, "all")
    children = [load_child(each, plan) for each in (Reference("w"), Reference(file="${CLAUDE_PLUGIN_ROOT}/link/w.js"))]
    assert "outside the plugin" in plan.agent_types["kit:a"].fault
    assert sum("left out" in warning for warning in plan.warnings) == 7
    root.rename(folder.path / "moved")
    root.symlink_to(kit(home, at="swapped"))
    children.append(load_child(Reference("kit:double"), plan))
    assert [child.script for child in children] == [None] * 3
    assert "SECRET" not in f"{plan} {children}"
    (folder.path / "moved/.claude-plugin/plugin.json").unlink()
    (folder.path / "moved/.claude-plugin/plugin.json").symlink_to(secret / "plugin.json")
    with pytest.raises(Refused, match="is not a file inside"):
        planned(folder, script=script(""), plugin_dir=folder.path / "moved")


@pytest.mark.parametrize(
    ("plugin", "repo", "is_served"),
    [
        ("kit", None, True),
        ("/etc", None, False),
        ("../..", None, False),
        ("out", None, False),
        ("kit", "https://host/a", True),
        ("../kit", "https://host/a", False),
        ("/etc", "https://host/a", False),
    ],
)
def test_a_worker_reads_plugins_only_in_its_places(plugin, repo, is_served, folder):
    (folder.path / "out").symlink_to("/etc")
    limits = GrantLimits(workspaces=(str(folder.path),), repos=("https://host/a",))
    try:
        limits.check_places(Options(workspace=str(folder.path), repo=repo, plugin_dir=(plugin,)), None, folder.path)
    except Refused as refused:
        assert (is_served, "The plugin" in str(refused)) == (False, True)
    else:
        assert is_served


@pytest.mark.parametrize(
    ("path", "fault"), [("nowhere", "not a folder"), ("kit/agents", "not a plugin"), ("kit", "not valid JSON")]
)
def test_a_plugin_dir_that_cannot_be_used_refuses_the_run(path, fault, folder, home):
    kit(folder)
    folder.write("kit/.claude-plugin/plugin.json", "{")
    with pytest.raises(Refused, match=fault):
        planned(folder, script=script(""), plugin_dir=[folder.path / path])
    assert "A plugin is left out" in planned(folder).warnings[0]


def test_installed_plugins_add_only_what_the_script_uses(folder, home):
    roots = {name: kit(home, at=f"cache/{name}", name=name) for name in ("kit", "idle", "off", "broken")}
    home.write("cache/broken/.claude-plugin/plugin.json", "[]")
    install(home, folder, **roots, absent=None)
    write(folder, {".claude/settings.local.json": {"enabledPlugins": {"off@shop": False}}})
    plain, using = (planned(folder, script=script(body)) for body in ("", "agent('a', { agentType: 'kit:critic' })"))
    assert [plugin.name for plugin in plain.plugins] == ["kit", "idle"]
    assert (plain.skills, [name for name in plain.agent_types if ":" in name]) == ({}, [])
    assert ([*using.skills], meant(using, "kit:critic"), meant(using, "critic")) == (["kit:tidy"], "kit:critic", None)
    broken, absent = plain.warnings
    assert "broken@shop is left out" in broken
    assert "enabled but not installed: absent@shop." in absent
    assert [*planned(folder, "all", script=script("")).skills] == [
        "kit:git:ship",
        "kit:tidy",
        "idle:git:ship",
        "idle:tidy",
    ]
    assert meant(planned(folder, name="idle:main"), "critic") == "idle:critic"
    assert load_child(Reference("idle:double"), plain).script.plugin == "idle"


def test_an_installed_plugin_is_the_projects_version_as_its_marketplace_describes_it(folder, home):
    versions = [kit(home, at=f"cache/{number}") for number in range(3)]
    install(home, folder, kit=versions[0])
    records = [{"projectPath": "/elsewhere"}, {}, {"projectPath": str(folder.path)}]
    records = [record | {"installPath": str(root)} for record, root in zip(records, versions, strict=True)]
    write(home, {".claude/plugins/installed_plugins.json": {"plugins": {"kit@shop": records}}})
    shutil.rmtree(versions[2] / ".claude-plugin")
    entry = {"name": "kit", "source": "./kit", "workflows": "./workflows/double.js"}
    write(home, {".claude/plugins/marketplaces/shop/.claude-plugin/marketplace.json": {"plugins": [entry]}})
    [plugin] = planned(folder, script=script("")).plugins
    assert (plugin.root, plugin.workflows) == (str(versions[2]), ("./workflows/double.js",))


def test_commands_and_an_agents_skills_need_all(folder, home):
    kit(folder, "agent('a', { agentType: 'critic' })")
    files = {
        "kit/agents/critic.md": agent("critic", "Judge.", skills="\n  - tidy\n  - db:reset\n  - gone"),
        ".claude/skills/tidy/SKILL.md": skill("The project's way"),
        ".claude/commands/db/reset.md": "Reset the database",
        ".claude/commands/tidy.md": "Hidden by the skill",
    }
    write(folder, files)
    default, everything = planned(folder), planned(folder, "all")
    assert ([*default.skills], default.agent_types["kit:critic"].instructions) == (["tidy", "kit:tidy"], "Judge.")
    assert default.warnings == (
        "Agents get the commands in .claude/commands and the skills that the agent kit:critic preloads "
        "only with --project-settings all.",
    )
    instructions = everything.agent_types["kit:critic"].instructions
    assert [text in instructions for text in ("kit/tidy.sh", "Reset the database", "project's way")] == [
        True,
        True,
        False,
    ]
    assert everything.skills["tidy"].instructions == "The project's way"
    assert everything.warnings == ("The agent kit:critic names skills that it cannot be given: gone.",)
    write(folder, {".claude/settings.json": {"permissions": {"deny": ["Skill(db:reset)"]}}})
    assert "Reset the database" not in planned(folder, "all").agent_types["kit:critic"].instructions


def test_only_plan_mode_has_an_effect_and_other_settings_are_named_for_agents_in_use(folder, home):
    files = {
        "a.md": agent("planner", permissionMode="plan"),
        "b.md": agent("bold", permissionMode="bypassPermissions", memory="user", mcpServers="\n  - db: {}"),
        "c.md": agent("unused", memory="user"),
    }
    write(folder, {f".claude/agents/{name}": text for name, text in files.items()})
    source = script("for (const agentType of ['planner', 'bold']) await agent('a', { agentType })")
    plan = planned(folder, script=source)
    assert [plan.agent_types[name].read_only for name in ("planner", "bold")] == [True, False]
    [warning] = plan.warnings
    assert warning.endswith(
        "b.md do not apply to perdure's agents: mcpServers, memory and permissionMode: bypassPermissions."
    )
    assert not planned(folder, "none", script=source).agent_types["planner"].read_only
