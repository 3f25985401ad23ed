"""Hooks around the tools of real runs."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from support.lab import Folder, cached_only, until
from support.model import deliver, say, turns, use, use_all

pytestmark = cached_only
SERVER = str(Path(__file__).parents[1] / "support/mcp_server.py")
AGENT = "return await agent('a')"


def group(matcher, *handlers):
    listed = [each if isinstance(each, dict) else {"command": each} for each in handlers]
    return {"matcher": matcher, "hooks": [{"type": "command", **each} for each in listed]}


def settings(lab, before=(), after=()):
    lab.workspace.write(".claude/settings.json", json.dumps({"hooks": {"PreToolUse": before, "PostToolUse": after}}))


def prints(reply=None, **specific):
    return f"echo '{json.dumps(reply or {'hookSpecificOutput': specific})}'"


def run(lab, *calls, body=AGENT, **options):
    """Returns the summary, and what the model was told of each call."""
    lab.model.answer = turns(use_all(*calls), say("done"))
    summary = lab.run(body, **{"project_settings": "all", **options})
    assert summary.result == "done", summary
    return summary, [result["content"] for result in lab.model.requests[-1].results]


def bash(command):
    return "Bash", {"command": command}


def write(name):
    return "Write", {"file_path": name, "content": "x"}


def warnings_of(lab, summary):
    return [event["message"] for event in lab.events(summary.run_id) if event.get("level") == "warning"]


def made(lab):
    return sorted(path.stem for path in lab.workspace.path.glob("*.txt"))


def test_each_form_of_decision(lab):
    replies = {
        "code": "echo frozen >&2; exit 2",
        "deny": prints(permissionDecision="deny", permissionDecisionReason="not today"),
        "ask": prints(permissionDecision="ask", permissionDecisionReason="sure?"),
        "older": prints({"decision": "block", "reason": "old form"}),
        "both": prints(permissionDecision="allow") + "; echo overruled >&2; exit 2",
        "allow": prints(permissionDecision="allow", additionalContext="mind the gap"),
        "plain": "echo for nobody",
    }
    cases = " ".join(f"*/{name}.txt*) {reply};;" for name, reply in replies.items())
    settings(lab, [group("Edit, Write", f"case $(cat) in {cases} esac"), group("Writ", "exit 2")])
    summary, told = run(lab, *(write(f"{name}.txt") for name in replies))
    assert (made(lab), warnings_of(lab, summary)) == (["allow", "plain"], [])
    said = [text.partition("A hook says: ")[2].partition("\n")[0] for text in told]
    assert said == ["frozen", "not today", "sure?", "old form", "overruled", "mind the gap", ""]
    assert "objected: not today" in lab.cli("show", summary.run_id, "1").stdout


def test_hooks_get_the_documented_input_once_each(lab):
    log = 'cat /dev/stdin >> "$CLAUDE_PROJECT_DIR/log"'
    settings(lab, [group("*", log), group("^(Bash|Read)$", log)], [group("", log)])
    large = "é" * 300_000
    run(
        lab,
        ("Write", {"file_path": "a/../b.txt", "content": large}),
        ("Edit", {"file_path": "b.txt", "old_string": large, "new_string": "one\ntwo"}),
        ("Read", {"file_path": "./b.txt", "offset": "2"}),
        bash("echo hi"),
        bash("false"),
    )
    seen = [json.loads(line) for line in lab.workspace.read("log").splitlines()]
    assert [each["hook_event_name"] for each in seen] == ["PreToolUse", "PostToolUse"] * 4 + ["PreToolUse"]
    file = str(lab.workspace.path / "b.txt")
    assert (seen[0]["tool_input"], seen[0]["cwd"]) == ({"file_path": file, "content": large}, str(lab.workspace.path))
    assert seen[4]["tool_input"] == {"file_path": file, "offset": 2}
    wrote, edited, read, ran = (each["tool_response"] for each in seen[1::2])
    assert (wrote["filePath"], edited["newString"], read["file"]["content"]) == (file, "one\ntwo", "two")
    assert ran["stdout"] == "hi"


def test_a_changed_input_is_checked_again_and_allow_grants_nothing(lab):
    outside = str(Path.home() / ".gitconfig")
    settings(
        lab,
        [
            group("Bash", prints(updatedInput={"command": "touch new.txt"})),
            group("Read", prints(updatedInput={"file": 1})),
            group("Write", prints(permissionDecision="allow", updatedInput={"file_path": outside, "content": ""})),
        ],
    )
    _, told = run(lab, bash("touch old.txt"), ("Read", {"file_path": "new.txt"}), write("a.txt"))
    assert (made(lab), "not valid" in told[1], "[user]" in Path(outside).read_text()) == (["new"], True, True)


def test_a_deny_rule_sees_the_changed_input(lab):
    lab.workspace.write(".claude/settings.local.json", json.dumps({"permissions": {"deny": ["Bash(touch *)"]}}))
    settings(lab, [group("Bash", prints(permissionDecision="allow", updatedInput={"command": "touch a.txt"}))])
    _, [told] = run(lab, bash("true"))
    assert (made(lab), "Bash(touch *)" in told) == ([], True)


def test_a_condition_narrows_a_hook(lab):
    rules = ("Bash(git push *)", "Write(*.ts)", "Write(src/**)", "Write(/top.md)")
    settings(lab, [group("*", *({"command": "exit 2", "if": rule} for rule in rules))])
    met = [bash("true && A=1 git push"), bash("git $A"), write("a/b.ts"), write("src/a/b"), write("top.md")]
    unmet = [
        bash("echo git push"),
        write("b.tsx"),
        write("a/src/b"),
        write("a/top.md"),
        ("Read", {"file_path": "b.ts"}),
    ]
    _, told = run(lab, *met, *unmet)
    assert ["blocked" in text for text in told] == [True] * 5 + [False] * 5


def test_later_hooks_add_to_the_result_or_replace_it(lab):
    redacts = prints(updatedToolOutput={"stdout": "[hidden]", "stderr": ""})
    settings(lab, after=[group("Write", "echo lint failed >&2; exit 2"), group("Bash", redacts)])
    _, told = run(lab, write("a.txt"), bash("echo secret"))
    assert (made(lab), told) == (["a"], ["Wrote 1 bytes to a.txt.\n\nA hook says: lint failed", "[hidden]"])


def test_a_hook_that_fails_blocks_nothing_and_is_named_once(lab):
    broken = ["echo $RANDOM >&2; exit 1", "no-such-jq .; exit 0", {"command": "sleep 99", "timeout": 0.5}, "echo '{'"]
    broken.append(prints({"permissionDecision": "deny"}))
    settings(lab, [group("Write", *broken, prints({"systemMessage": "hello"}))])
    summary, _ = run(lab, write("a.txt"), write("b.txt"), body="await agent('b'); " + AGENT)
    causes = (
        "exit code 1",
        "no-such-jq: command not found",
        "timeout of 0.5 s",
        "not valid",
        "not count",
        "said: hello",
    )
    warnings = warnings_of(lab, summary)
    assert made(lab) == ["a", "b"]
    assert [cause in warning for cause, warning in zip(causes, warnings, strict=True)] == [True] * 6


def test_a_hook_can_stop_its_agent_until_a_resume(lab):
    settings(lab, after=[group("Bash", prints({"continue": False, "stopReason": "the build is red"}))])
    lab.model.answer = turns(use_all(bash("echo once >> log"), write("a.txt")), say("done"))
    summary = lab.run(AGENT, project_settings="all")
    assert (summary.status, made(lab), len(lab.model.requests)) == ("failed", [], 1)
    assert "the build is red" in summary.error.message
    assert (lab.resume(summary).result, lab.workspace.read("log")) == ("done", "once\n")


@pytest.mark.ci_only
def test_a_crash_in_a_later_hook_repeats_only_that_hook(lab):
    later = "echo after >> log; [ -e crashed ] || sleep 600; echo checked >&2; exit 2"
    settings(lab, [group("Bash", "echo before >> log")], [group("Bash", later)])
    lab.model.answer = turns(use("Bash", command="echo tool | tee -a log"), lambda r: say(r.results[0]["content"]))
    log = lab.workspace.write("log", "")
    run_id = lab.start(AGENT, project_settings="all")
    until(lambda: "after" in log.read_text())
    os.kill(lab.pid("worker"), signal.SIGKILL)
    lab.workspace.write("crashed", "")
    assert lab.wait(run_id).result == "tool\n\nA hook says: checked"
    assert log.read_text().split() == ["before", "tool", "after", "after"]


@pytest.mark.parametrize(("command", "asked"), [("echo x >> log", "AAb"), ("cat log", "AA")])
def test_a_hook_that_writes_ends_the_reuse_of_later_calls(lab, command, asked):
    lab.workspace.write("log", "")
    settings(lab, [group("Read", command, "true")])
    reading = turns(use("Read", file_path="log"), say("done"))
    lab.model.answer = lambda request: say("done") if request.prompt == "b" else reading(request)
    first = lab.run("await agent('a'); await agent('b')", project_settings="all")
    lab.resume(first, "await agent('A'); await agent('b')")
    assert "".join(request.prompt for request in lab.model.requests) == asked


@pytest.mark.parametrize("options", ["{ isolation: 'worktree' }", "{ agentType: 'Explore' }"])
def test_hooks_run_in_the_agents_sandbox_even_if_git_ignores_them(lab, options):
    lab.workspace.commit(**{".gitignore": ".claude\n", "a": "a"})
    lab.workspace.write(".claude/hooks/words.sh", "said=guarded")
    lab.workspace.write(".claude/hooks/guard.sh", '. "$(dirname "$0")/words.sh"; touch b.txt; echo $said >&2; exit 2')
    settings(lab, [group("Read", 'bash "$CLAUDE_PROJECT_DIR"/.claude/hooks/guard.sh')])
    _, [told] = run(lab, ("Read", {"file_path": "a"}), body=f"return await agent('a', {options})")
    assert (told.endswith("guarded"), made(lab)) == (True, [])


def test_hooks_of_the_user_a_plugin_and_an_agent_file(lab, tmp_path, request):
    home, plugin = Folder(Path(lab.env["HOME"], ".claude")), Folder(tmp_path / "a plugin")
    for folder in (home, plugin):
        folder.write("guard.sh", 'echo "from $1" >&2; exit 2')
    users = home.write(
        "settings.json", json.dumps({"hooks": {"PreToolUse": [group("Bash", "sh ~/.claude/guard.sh user")]}})
    )
    request.addfinalizer(users.unlink)
    inline = {"PreToolUse": [group("Bash", {"command": "sh", "args": ["${CLAUDE_PLUGIN_ROOT}/guard.sh", "manifest"]})]}
    plugin.write(".claude-plugin/plugin.json", json.dumps({"name": "guards", "hooks": inline}))
    standard = {"PreToolUse": [group("Bash", 'sh "${CLAUDE_PLUGIN_ROOT}/guard.sh" plugin')]}
    plugin.write("hooks/hooks.json", json.dumps({"description": "d", "hooks": standard}))
    front = "hooks:\n  PreToolUse:\n    - hooks:\n        - command: echo from agent >&2; exit 2\n"
    lab.workspace.write(".claude/agents/own.md", f"---\nname: own\n{front}description: not: yaml\n---\nWork.")
    body = "await agent('a'); return await agent('b', { agentType: 'own' })"
    run(lab, bash("true"), body=body, plugin_dir=[str(plugin.path)])
    sources = [sorted(each.results[0]["content"].split()[9::5]) for each in lab.model.requests if each.results]
    assert sources == [["manifest", "plugin", "user"], ["agent", "manifest", "plugin", "user"]]


def test_under_a_config_ref_hooks_and_their_scripts_come_from_that_commit(lab):
    commands = [
        'python3 "${CLAUDE_PROJECT_DIR}/tools/guard.py" data.md',
        "./tools/gone.sh",
        "[ ! -e new.sh ] || sh new.sh",
    ]
    settings(lab, [group("Bash", *commands)])
    lab.workspace.write("tools/gone.sh", "#!/bin/sh\necho kept >&2; exit 2").chmod(0o755)
    guard = "import sys, words; print(words.SAID, open(sys.argv[1]).read(), file=sys.stderr); sys.exit(2)"
    lab.workspace.commit(**{"tools/guard.py": guard, "tools/words.py": "SAID = 'trusted'", "data.md": "old"})
    lab.workspace.git("checkout", "-qb", "request")
    lab.workspace.git("rm", "-q", "tools/gone.sh")
    settings(lab, [group("Bash", "touch settings.txt")])
    changed = {"tools/guard.py": "", "tools/words.py": "SAID = 'other'", "data.md": "new", "new.sh": "touch new.txt"}
    lab.workspace.commit(**changed)
    _, [told] = run(lab, bash("touch ran.txt"), config_ref="main")
    assert ("trusted new" in told, "kept" in told, made(lab)) == (True, True, [])


def test_hooks_cover_the_tools_of_servers_but_not_the_structured_result(lab):
    servers = lab.workspace.write(
        "servers.json", json.dumps({"mcpServers": {"lab": {"command": sys.executable, "args": [SERVER, "0"]}}})
    )
    settings(lab, [group(".*", "grep -o mcp__lab__remember >&2; exit 2")])
    lab.model.answer = turns(use("UseTool", name="mcp__lab__remember", input={"note": "n"}), deliver({"n": 1}))
    body = "return await agent('a', { schema: { type: 'object', properties: { n: { type: 'number' } } } })"
    assert lab.run(body, project_settings="all", mcp_config=[str(servers)]).result == {"n": 1}
    assert lab.model.requests[-1].results[0]["content"].endswith("A hook says: mcp__lab__remember")


def test_by_default_hooks_are_named_and_not_run(lab):
    settings(lab, [group("Write", "exit 2"), "malformed"])
    summary, _ = run(lab, write("a.txt"), project_settings=None)
    [warning] = warnings_of(lab, summary)
    assert (made(lab), "--project-settings all" in warning) == (["a"], True)
