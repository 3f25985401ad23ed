"""What a run will not honour is named before it starts, and how much of a project applies."""

import asyncio
import json
import re
from pathlib import Path

import pytest

from perdure.common.errors import Refused
from perdure.planning.validation import validate
from perdure.replay.core.agent_tasks import AGENT_OPTIONS
from perdure.script.vm import _PRELUDE
from perdure.settings.config import Config
from support.lab import Folder, cached_only, script

SETTINGS = ".claude/settings.json"


def agent_file(name, tools):
    return {f".claude/agents/{name}.md": f"---\nname: {name}\ntools: {tools}\n---\nWork."}


@cached_only
def test_validate_and_run_name_each_omission_once(lab):
    settings = {"env": {"A": "hidden-value"}, "permissions": {"allow": ["Bash"], "deny": ["Grep"]}, "model": None}
    body = """
        await agent('a', { agentType: 'finder', modle: 'opus' }); await agent('b', { agentType: 'finder', modle: 'x' })
        await agent('c', { agentType: 'nobody' }).catch(() => {})"""
    lab.workspace.commit(
        **agent_file("finder", "WebSearch, WebFetch, TodoWrite, mcp__db__query, Read(a/**), Grep"),
        **agent_file("unused", "WebSearch"),
        **{SETTINGS: json.dumps(settings), ".mcp.json": "{}", "main.js": script(body)},
    )
    expected = [
        "do not apply to perdure's agents: env and permissions.allow.",
        ".mcp.json only with --mcp-config.",
        "agent() has no option 'modle', so it is ignored. Did you mean 'model'?",
        "Calls with the agentType 'nobody' will throw.",
        "finder names WebSearch and WebFetch, which it gets only with --network.",
        "finder names Read(a/**), which gives it the whole tool.",
        "finder names TodoWrite, which perdure does not have.",
        "finder names mcp__db__query, which it gets only with --mcp-config.",
        f"finder names Grep, which {lab.workspace.path / SETTINGS} denies.",
    ]
    checked = lab.cli("validate", "main.js")
    assert checked.returncode == 0
    for said in (checked.stderr, lab.cli("run", "main.js").stderr, lab.cli("run", "main.js", "--detach").stderr):
        assert ([said.count(each) for each in expected], said.count("warning: ")) == ([1] * 9, 9), said
        assert "hidden-value" not in said
    granted = {"file": lab.workspace.path / "main.js", "network": True, "mcp_config": lab.workspace.path / ".mcp.json"}
    assert len(lab.client(lambda client: client.warnings(workspace=lab.workspace.path, **granted))) == 6


@cached_only
def test_a_computed_agent_type_that_lacks_its_tools_is_named_when_it_runs(lab):
    lab.workspace.commit(**agent_file("finder", "WebSearch"))
    summary = lab.run("await agent('a', { agentType: args })", args="finder")
    assert sum("only with --network" in event.get("message", "") for event in lab.events(summary.run_id)) == 1


@cached_only
@pytest.mark.parametrize(
    ("value", "is_warned"), [("[a.py,b.py]", True), ("{a:1}", True), ('["a"]', False), ("[x] y", False)]
)
def test_json_that_a_shell_has_unquoted_gets_a_warning(lab, value, is_warned):
    done = lab.cli("validate", "--script", script("return 1"), "--arg", f"files={value}")
    assert (done.returncode, "single quotes" in done.stderr) == (0, is_warned)


@cached_only
@pytest.mark.parametrize(
    "text", ['{"permissions": {"deny": ["a",]}}', "[]", '{"permissions": {"deny": "Bash"}}', b"\xff"]
)
def test_settings_that_cannot_be_read_refuse_the_run_unless_they_are_switched_off(lab, text):
    lab.workspace.write(".claude/settings.local.json", text)
    for attempt in (
        lab.run,
        lambda body: lab.client(lambda c: c.validate(script=script(body), workspace=lab.workspace.path)),
    ):
        with pytest.raises(Refused, match=r"settings\.local\.json.*--project-settings none"):
            attempt("return 1")
    lab.home.config_file.write_text('project_settings = "none"\n')
    assert lab.run("return 1").result == 1


@cached_only
def test_a_resume_keeps_its_level_unless_it_is_given_another(lab):
    lab.home.config_file.write_text('project_settings = "none"\n')
    first = lab.run("return 1")
    lab.home.config_file.unlink()
    second = lab.resume(first)
    third = lab.resume(second, project_settings="all")
    assert [lab.call(each.run_id, "options").project_settings for each in (second, third)] == ["none", "all"]


def test_the_known_options_are_those_that_the_prelude_reads():
    listed = re.findall(r"'(\w+)'", " ".join(re.findall(r"PLAIN_OPTIONS(?: = |\.push)(.*)", _PRELUDE)))
    reader = _PRELUDE[_PRELUDE.index("const phaseOf") : _PRELUDE.index("function agent(")]
    assert {*listed, *re.findall(r"options\??\.(\w+)", reader)} == set(AGENT_OPTIONS)


@cached_only
def test_local_settings_that_config_ref_leaves_out_are_named(lab):
    lab.workspace.commit(**{"main.js": script("return 1")})
    lab.workspace.write(".claude/settings.local.json", "{}")
    said = [lab.cli("validate", "main.js", *flags).stderr for flags in ([], ["--config-ref", "HEAD"])]
    assert ["settings.local.json does not apply" in each for each in said] == [False, True]


def test_a_project_cannot_switch_off_the_users_own_hooks(folder):
    def hooks(command):
        return {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": command}]}]}}

    Folder(Path.home()).write(SETTINGS, json.dumps(hooks("mine")))
    folder.write(SETTINGS, json.dumps(hooks("theirs") | {"disableAllHooks": True}))
    given = {"script": script(""), "workspace": folder.path, "project_settings": "all"}
    assert [hook.command for hook in asyncio.run(validate(given, Config())).hooks] == ["mine"]
