"""Rules on paths and protected files, in the file tools, in the sandbox and on the way to a branch."""

import asyncio
import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from perdure.model.project import DenyRule
from perdure.workspace.git.repository import Repository
from perdure.workspace.sandbox import covered_paths, creation_guard, restricted_commands, seatbelt, stand_ins
from perdure.workspace.sandbox.bounds import Bounds, Rule
from perdure.workspace.sandbox.restricted_commands import Covers, Place, RestrictedCommands
from perdure.workspace.sandbox.restrictions import Pattern, Restrictions, patterns_of
from support.lab import Folder, cached_only, until
from support.model import say, use
from support.seatbelt import Profile
from support.simulation import plan_for

SETTINGS, LOCAL, HOOK = ".claude/settings.json", ".claude/settings.local.json", "tools/check.sh"
HOOKS = {"Stop": [{"hooks": [{"type": "command", "command": f'"$CLAUDE_PROJECT_DIR"/{HOOK}'}]}]}
PLACES = {"workspace": "{}", "worktree": "{ worktree }", "isolated": "{ isolation: 'worktree' }"}


def settings(*deny, **more):
    return {SETTINGS: json.dumps({"permissions": {"deny": deny}, **more})}


def restrictions(*rules, root="/p", source=None, base=None):
    parts = (rule.removesuffix(")").split("(", 1) for rule in rules)
    denied = tuple(DenyRule(*each, source or f"{root}/{SETTINGS}", base or str(root)) for each in parts)
    return Restrictions(patterns_of(replace(plan_for("", workspace=str(root)), deny_rules=denied)))


def act(lab, *steps, place="workspace", then="", agent_type=None, **options):
    """Has one agent take the steps, each a command or a reply. Returns the summary and what each step gave."""
    replies = [*(use("Bash", command=step) if isinstance(step, str) else step for step in steps), say("done")]
    lab.model.answer = lambda request: replies[request.turn]
    given = f"{{ ...{PLACES[place]}, agentType: {json.dumps(agent_type or 'general-purpose')} }}"
    summary = lab.run(
        f"const worktree = perdure.worktree(); await agent('a', {given}); {then}", allow_exec=True, **options
    )
    return summary, [str(result["content"]) for result in lab.model.requests[-1].results]


def warnings_of(lab, summary):
    return "\n".join(event["message"] for event in lab.events(summary.run_id) if event.get("level") == "warning")


@pytest.mark.parametrize(
    ("rules", "denied", "free"),
    [
        (["./.env"], [".env", "n/.env"], [".envy", "/.env"]),
        (["./sec/**"], ["sec/f", "n/sec/d/f"], ["secs/f"]),
        (["/top.txt"], ["top.txt"], ["n/top.txt", "/top.txt"]),
        (["*.pem", "!ok.pem"], ["n/k.pem", "n/U.PEM"], ["n/ok.pem"]),
        (["!ok.pem", "*.pem"], ["ok.pem"], []),
        (["/*.pem", "!/ok.pem"], ["ok.pem"], ["n/k.pem"]),
        (["a/b/**", "!a/b/ok.txt"], ["a/b/ok.txt"], ["n/a/b/f"]),
        (["st/*", "!st/ok.txt"], ["st/d/f"], ["st/ok.txt", "n/st/f"]),
        (["dd/"], ["n/dd/f"], ["dd"]),
        (["*.{x,y}"], [], ["f.x"]),
        (["a/**/**/z?.[ch]"], ["a/z1.c", "a/b/c/z2.h"], ["a/z.c", "b/a/z1.c"]),
        (["//srv/**", "//**/id"], ["/srv/a", "/x/y/id", "id"], ["srv/a"]),
        (["~/notes/*.md"], ["~/notes/a.md"], ["notes/a.md", "~/notes/d/a.md"]),
        (["app/[id]/a (1).ts", r"\*"], ["app/[id]/a (1).ts", "*"], ["b"]),
        (["**"], ["a", "a/b"], ["/a"]),
        (["../q/**", "[z-a", "\\"], ["/q/f", "[z-a"], ["q/f"]),
    ],
)
def test_what_a_pattern_covers(rules, denied, free):
    found = restrictions(*(f"Read({rule})" for rule in rules))
    assert [name for name in (*denied, *free) if found.covering(Path("/p", os.path.expanduser(name)))] == denied


def test_a_users_rule_starts_from_their_own_folder_and_no_other_file_can_negate_it():
    users = restrictions("Read(/s)", "Read(.env)", source="/h/.claude/settings.json", base="/h/.claude")
    both = Restrictions([*users.patterns, *restrictions("Read(!.env)").patterns])
    assert [bool(both.covering(Path(path))) for path in ("/h/.claude/s", "/p/s", "/p/.env")] == [True, False, True]


@cached_only
@pytest.mark.parametrize("permissions", ["workspace-write", "full-access"])
def test_the_file_tools_obey(lab, permissions):
    rules = settings("Read(.env*)", "Read(!.env.sample)", "Edit(/gen/**)", "Write(free.txt)")
    lab.workspace.commit(**rules, **{"a/.env": "KEY=hush", ".env.sample": "KEY=none", "gen/a": "one"})
    (lab.workspace.path / "link").symlink_to("a/.env")
    summary, said = act(
        lab,
        use("Read", file_path="link"),
        use("Write", file_path="new/.env.prod", content="x"),
        use("Edit", file_path="gen/a", old_string="one", new_string="two"),
        use("Write", file_path=".mcp.json", content="{}"),
        "echo KEY=hush > .env.late",
        use("Grep", pattern="KEY"),
        use("Glob", pattern="**/.env*"),
        use("Read", file_path="gen/a"),
        use("Write", file_path="free.txt", content="x"),
        permissions=permissions,
    )
    assert ["Read(.env*)" in said[0], "Read(.env*)" in said[1], "Edit(/gen/**)" in said[2]] == [True] * 3
    assert "settings files" in said[3]
    assert said[5:] == [".env.sample:1:KEY=none", ".env.sample", "1\tone", "Wrote 1 bytes to free.txt."]
    assert "Write Edit(free.txt) in" in (warnings := warnings_of(lab, summary))
    assert ("only the file tools" in warnings) == (permissions == "full-access")


@cached_only
@pytest.mark.parametrize("place", PLACES)
def test_commands_obey_and_git_loses_nothing(lab, place):
    hidden = {"a b.lock": "hush", "secrets/deep/key": "hush", "empty.lock": ""}
    lab.workspace.write("secrets/run", "hush").chmod(0o755)
    (lab.workspace.path / "secrets/link").symlink_to("run")
    rules = settings("Read(**/*.lock)", "Read(./secrets/**)", "Read(.env)", "Edit(fixed.txt)")
    lab.workspace.commit(**rules, **hidden | {"a b.lock": "old", "fixed.txt": "fixed", "a": "a"})
    lab.workspace.commit(**hidden)
    lab.workspace.git("tag", "before")
    summary, said = act(
        lab,
        "echo hush > .env",
        "cat .env *.lock secrets/deep/key secrets/link; echo x > fixed.txt; rm -rf secrets *.lock; cat fixed.txt",
        "git status --porcelain && git diff --stat HEAD~1 >/dev/null && echo clean",
        "echo b > a && git stash -qu && git stash pop -q && git add -A && git commit -qam mine && git show --name-status",
        "env -u GIT_CONFIG_COUNT git commit -qam doubted; git reset -q --hard && git log -1 --format=%s",
        place=place,
        then="const seen = await perdure.exec('cat secrets/deep/key', { worktree }); await perdure.merge(worktree)\n"
        "return seen.stdout",
    )
    assert ("hush" in said[1], "fixed\n" in said[1], said[2]) == (False, True, "clean")
    assert said[3].endswith("mine\n\nM\ta") and "mine" in said[4].split("\n")
    assert (summary.status, summary.result) == ("completed", "hush")
    tip = summary.branches[0].name if summary.branches else "main"
    assert lab.workspace.git("diff", "--name-only", "before", tip).split() == [".env", "a"][place == "workspace" :]
    assert lab.workspace.git("status", "--porcelain") == ("?? .env" if place == "workspace" else "")


@cached_only
def test_the_users_own_change_to_a_hidden_file_outlasts_an_agents_git(lab):
    lab.workspace.commit(**settings("Read(key)"), key="old", a="a")
    lab.workspace.write("key", "unsaved")
    act(lab, "echo b > a; git stash; git stash pop; git commit -qam mine; git reset --hard; git clean -fdx")
    assert [lab.workspace.read("key"), *(lab.workspace.git("show", f"HEAD:{n}") for n in ("key", "a"))] == [
        "unsaved",
        "old",
        "b",
    ]


@cached_only
@pytest.mark.parametrize("place", ["workspace", "worktree"])
def test_files_that_are_hidden_in_a_submodule_or_outside_the_project(lab, tmp_path, place):
    (inner := Folder(tmp_path / "inner")).commit(**{"keys/a": "hush"})
    rules = settings("Read(keys/**)", "Read(node_modules/**)", f"Read(/{tmp_path}/more/*.txt)", "Read(.env)")
    lab.workspace.commit(**rules, **{".gitignore": "node_modules\n.env", ".worktreeinclude": ".env"})
    lab.workspace.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", str(inner.path), "lib")
    lab.workspace.commit(**{"node_modules/a": "hush", ".env": "hush", "../more/a.txt": "hush", "../more/b": "open"})
    command = f"cat lib/keys/a node_modules/a .env {tmp_path}/more/* 2>/dev/null; git status -s; git -C lib status -s"
    summary, said = act(lab, command, place=place, writable=[str(tmp_path / "more")])
    assert said == ["open"]
    assert "hides node_modules from agents' commands" in warnings_of(lab, summary)


@cached_only
def test_a_hidden_folder_leaves_a_sparse_checkout_as_it_is(lab):
    lab.workspace.commit(**settings("Read(keys/**)"), **{"keys/in/a": "hush", "keys/out/a": "hush"})
    lab.workspace.git("sparse-checkout", "set", ".claude", "keys/in")
    assert act(lab, "git add -A && git status -s && echo fine")[1] == ["fine"]
    assert lab.workspace.git("status", "-s") == ""


@cached_only
def test_a_reader_in_a_fresh_worktree_sees_no_change(lab):
    lab.workspace.commit(**settings("Read(key)"), key="hush")
    assert act(
        lab, "git diff --exit-code HEAD && ! cat key 2>/dev/null && echo fine", place="worktree", agent_type="Explore"
    )[1] == ["fine"]


@cached_only
def test_broad_rules_are_bounded_and_named(lab):
    files = {f"src/{n}/a.generated.ts": "" for n in range(3100)}
    for name in (*files, "node_modules/p/x.pem", "dist/a"):
        lab.workspace.write(name, "text")
    lab.workspace.commit(**settings("Edit(**/*.generated.ts)", "Read(./dist/**)", "Read(*.pem)", "Edit(.git/**)"))
    summary, said = act(lab, "cat node_modules/p/x.pem && ! cat dist/a 2>/dev/null && git commit -qm a --allow-empty")
    assert said == ["text"]
    assert "Edit(**/*.generated.ts) covers more paths" in (warnings := warnings_of(lab, summary))
    assert "Commands need .git" in warnings


def test_a_search_that_is_cut_short_says_so(folder, monkeypatch):
    monkeypatch.setattr(covered_paths, "MOST_ENTRIES", 3)
    for name in ("top.key", "a/b/c/d/deep.key"):
        folder.write(name, "")
    bounds = Bounds(folder.path, folder.path, [Rule(folder.path, "write")], network=False)
    search = covered_paths.Search(bounds, restrictions("Read(*.key)", root=folder.path), [folder.path])
    assert [each.path.name for each in search.covered] == ["top.key"]
    assert "too many files to search for Read(*.key)" in "".join(search.warnings)


@cached_only
@pytest.mark.parametrize("place", PLACES)
def test_commands_cannot_change_move_or_create_protected_files(lab, place):
    lab.workspace.commit(**(files := settings(hooks=HOOKS) | {HOOK: "check"}))
    summary, said = act(
        lab,
        f"echo x > {SETTINGS}; rm {HOOK}; mv tools t; mv .claude c; echo x | tee {LOCAL} .mcp.json .claude/log tools/new",
        f"cat {SETTINGS} {HOOK} .claude/log tools/new; ls {LOCAL} .mcp.json 2>/dev/null; true",
        place=place,
        then="await perdure.merge(worktree)",
    )
    assert (summary.status, said[1]) == ("completed", f"{files[SETTINGS]}checkx\nx")
    assert said[0].count("agents may not change") == 2


@cached_only
def test_a_link_leads_neither_to_new_settings_nor_to_the_renaming_of_others(lab):
    lab.workspace.commit(**{"other/settings.json": "{}", "mcp.json": "{}"})
    (lab.workspace.path / ".mcp.json").symlink_to("mcp.json")
    act(lab, "ln -s other .claude; echo x > .mcp.json; rm .mcp.json; echo y > .mcp.json")
    assert (lab.workspace.read("other/settings.json"), lab.workspace.read(".mcp.json")) == ("{}", "{}")
    assert not os.path.lexists(lab.workspace.path / ".claude")


@cached_only
def test_what_the_user_checks_out_or_creates_during_a_run_stays_and_is_protected(lab, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2020-01-01T00:00:00Z")
    lab.workspace.commit(a="a")
    lab.workspace.git("switch", "-qc", "theirs")
    lab.workspace.commit(**settings())
    lab.workspace.git("switch", "-q", "main")
    steps = ["touch began; until [ -e go ]; do sleep 0.05; done", f"echo x | tee {SETTINGS} .mcp.json"]

    def answer(request):
        if request.turn == 1:
            lab.workspace.write(".mcp.json", "{}")
        return use("Bash", command=steps[request.turn]) if request.turn < 2 else say("done")

    lab.model.answer = answer
    run = lab.start("await agent('a')")
    until((lab.workspace.path / "began").exists)
    lab.workspace.git("switch", "-q", "theirs")
    lab.workspace.write("go", "")
    assert lab.wait(run).status == "completed"
    assert (lab.workspace.read(SETTINGS), lab.workspace.read(".mcp.json")) == (settings()[SETTINGS], "{}")


@cached_only
def test_the_other_files_in_the_claude_folder_behave_as_usual(lab):
    lab.workspace.commit(**settings(), **{".claude/CLAUDE.md": "old", "mine.md": "mine"})
    _, said = act(lab, "sed -i s/old/new/ .claude/CLAUDE.md && mv mine.md .claude && git checkout -q .claude/CLAUDE.md")
    assert (said, lab.workspace.read(".claude/CLAUDE.md"), lab.workspace.read(".claude/mine.md")) == (
        ["(no output)"],
        "old",
        "mine",
    )


STAGE = f"git update-index --cacheinfo 100644,$(echo x | git hash-object -w --stdin),{HOOK}; echo b > a; git add a"


@cached_only
@pytest.mark.parametrize("permissions", ["workspace-write", "full-access"])
@pytest.mark.parametrize(
    "ending", ["", "; git checkout -qb side; git commit -qm side; git checkout -q perdure-work; echo b > a"]
)
def test_a_commit_takes_no_protected_change_to_a_branch(lab, permissions, ending):
    lab.workspace.commit(**settings(hooks=HOOKS), **{HOOK: "check", "a": "a"})
    command = f"{STAGE}; echo x > {HOOK}" + (ending or "; git commit -qm mine")
    summary, _ = act(lab, command, place="isolated", permissions=permissions)
    [branch] = summary.branches
    assert lab.workspace.git("diff", "--name-only", "main", branch.name) == "a"
    assert f"{HOOK} is a settings file or a hook script" in warnings_of(lab, summary)


@cached_only
def test_a_merge_refuses_a_protected_change_but_takes_the_upstreams(lab):
    lab.workspace.commit(**settings(hooks=HOOKS), **{HOOK: "check"})
    lab.workspace.git("checkout", "-qb", "upstream")
    lab.workspace.commit(**{HOOK: "newer"})
    lab.workspace.git("checkout", "-q", "main")
    summary = lab.run(
        f"""const land = async command => {{
          const worktree = perdure.worktree()
          await perdure.exec(command, {{ worktree }})
          return perdure.merge(worktree).then(each => each.merged, error => error.message)
        }}
        const early = perdure.worktree({{ key: 'early' }})
        await perdure.exec('touch early', {{ worktree: early }})
        const ends = [await land('echo x > {HOOK}'), await land('git merge upstream')]
        await perdure.sync({{ onto: 'upstream' }})
        return [...ends, (await perdure.merge(early)).merged]""",
        allow_exec=True,
    )
    assert f"{HOOK} is a settings file or a hook script" in summary.result[0] and summary.result[1:] == [True, True]
    assert lab.workspace.git("show", f"{summary.branches[0].name}:{HOOK}") == "newer"


@cached_only
def test_a_migration_fails_the_unit_that_is_a_hook_script(lab):
    lab.workspace.commit(**settings(hooks=HOOKS), **{HOOK: "true\n", "tools/other.sh": "true\n"})
    args = {"goal": "g", "files": "tools/*.sh", "codemod": 'echo : >> "$1"', "approve": False, "pilot": 0}
    args |= {"check": 'sh -n "$@"', "fullCheck": f"sh -n {HOOK} && sh -n tools/other.sh"}
    summary = lab.run(name="migrate", args=args, allow_exec=True)
    assert summary.status == "degraded"
    assert f"{HOOK} did not merge. {HOOK} is a settings file or a hook script" in warnings_of(lab, summary)
    assert lab.workspace.git("diff", "--name-only", "main", summary.branches[0].name) == "tools/other.sh"


@cached_only
@pytest.mark.parametrize("options", [{}, {"config_ref": "HEAD"}, {"project_settings": "none"}])
def test_the_scripts_that_commands_name_are_protected(lab, options):
    commands = [
        "python3 ${CLAUDE_PROJECT_DIR}/a.py --config=data.json >> log.sh",
        """bash -c 'cd sub && ./b.sh; cat README.md'""",
        'sh "$(git rev-parse --show-toplevel)/with space/c"',
        "node_modules/.bin/lint.js 'unclosed",
        "ruff check src/app.py",
    ]
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": command} for command in commands]}]}
    servers = {"mcpServers": {"s": {"command": "uv", "args": ["--directory", "sub", "run", "d.py"]}}}
    servers["mcpServers"]["built"] = {"command": "node", "args": ["dist/index.js"]}
    agent = "---\nname: x\nhooks:\n  Stop:\n    - hooks:\n        - command: ./e.sh\n---\n"
    plugin = {"hooks": {"Stop": [{"hooks": [{"command": "${CLAUDE_PLUGIN_ROOT}/f.sh"}]}]}}
    named = ["a.py", "sub/b.sh", "with space/c", "sub/d.py", "e.sh", "kit/f.sh"]
    free = ["data.json", "log.sh", "README.md", "node_modules/.bin/lint.js", "src/app.py", "dist/index.js"]
    files = {".mcp.json": json.dumps(servers), ".claude/agents/x.md": agent, "kit/hooks/hooks.json": json.dumps(plugin)}
    lab.workspace.commit(
        **settings(hooks=hooks),
        **files,
        **dict.fromkeys([*named, *free], ""),
        **{"kit/.claude-plugin/plugin.json": '{"name": "kit"}', ".gitignore": "dist"},
    )
    is_on = "project_settings" not in options
    command = "for f in " + " ".join(f"'{name}'" for name in (*named, *free)) + '; do [ -w "$f" ] && echo "$f"; done'
    _, [writable] = act(lab, command, **options, **({"plugin_dir": [str(lab.workspace.path / "kit")]} if is_on else {}))
    assert writable.split("\n") == (free if is_on else [*named, *free])


def test_the_profile_that_a_mac_would_get(folder, monkeypatch):
    for module in (creation_guard, restricted_commands, stand_ins):
        monkeypatch.setattr(module, "CAN_REMAP", False)
    folder.commit(**settings(), **{"keys/a": "hush", "conf/fixed": "fixed", "free": ""})
    patterns = restrictions("Read(keys/**)", "Edit(/conf/fixed)", root=folder.path).patterns
    bounds = Bounds(folder.path, folder.path, [Rule(folder.path, "write")], network=False)
    bounds = bounds.restricted(Restrictions([*patterns, Pattern((folder.path / LOCAL).parts)]))
    place = Place(bounds, [folder.path], Repository.around(folder.path), None, folder.path.with_name("scratch"))
    asyncio.run((covers := Covers(place, print)).update(lambda argv: asyncio.to_thread(subprocess.run, argv)))
    with RestrictedCommands(covers, {}).around(bounds, ["true"]) as (narrowed, _):
        profile = Profile(seatbelt.arguments(narrowed))

    def allowed(operation):
        return [
            name for name in ("keys/a", "conf/fixed", LOCAL, "free") if profile.allows(operation, folder.path / name)
        ]

    assert (allowed("file-read-data"), allowed("file-write-data")) == (["conf/fixed", LOCAL, "free"], ["free"])
    assert not profile.allows("file-write-unlink", folder.path / "conf")


@cached_only
def test_an_unreadable_list_of_servers_is_named(lab):
    lab.workspace.write(".mcp.json", '{"mcpServers": {},}')
    assert "the scripts that it names are not protected" in warnings_of(lab, lab.run("return 1"))
