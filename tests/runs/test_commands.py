import json
import os
import pty
import signal

import pytest

from support.lab import cached_only, script, until
from support.model import deliver, fail, say, turns

NO_KEY = {"ANTHROPIC_API_KEY": None}


@cached_only
def test_run_prints_the_result_and_plain_progress(lab):
    lab.workspace.write(
        "my script.js", script("phase('One'); log('\\x1b[31mred'); return [args, await agent('a', { label: 'é' })]")
    )
    lab.workspace.write("args.json", '\ufeff{"a": 1}\r\n')
    done = lab.cli("run", "my script.js", "--args", "@args.json", "--arg", "n=2", "--arg", "v=1.10")
    assert (done.returncode, json.loads(done.stdout)) == (0, [{"a": 1, "n": 2, "v": "1.10"}, "ok"])
    assert "phase One\n\\x1b[31mred\n#1 é: started\n" in done.stderr
    assert "\x1b" not in done.stderr


@cached_only
def test_a_terminal_shows_a_table_of_phases(lab):
    lab.model.answer = lab.model.hold
    ours, theirs = pty.openpty()
    body = script("phase('[bold]Find'); await agent('a', { label: '\\x1b]0;x' })")
    process = lab.spawn("run", "--script", body, stderr=theirs, env={"TERM": "xterm"})
    seen = b""
    while b"1 running" not in seen or b"\\x1b]0;x" not in seen:
        seen += os.read(ours, 4096)
    lab.model.release.set()
    assert (process.wait(), b"[bold]Find" in seen, b"\x1b]0;x" in seen) == (0, True, False)


@cached_only
@pytest.mark.parametrize(
    ("body", "status", "code"),
    [("return 1", "completed", 0), ("args.x", "failed", 1), ("await agent('a')", "degraded", 3)],
)
def test_the_summary_and_exit_code_tell_how_a_run_ended(lab, body, status, code):
    lab.model.answer = turns(fail(400))
    done = lab.cli("run", "--script", script(body), "--json")
    summary = json.loads(done.stdout)
    assert (summary["status"], done.returncode, lab.cli("result", "last").returncode) == (status, code, code)
    assert lab.json("status", summary["run_id"][:-1]) == summary
    assert {
        "reason",
        "error",
        "checkpoint",
        "phases",
        "questions",
        "branches",
        "failures",
        "calls",
        "usage",
        "ui_url",
    } < summary.keys()
    assert lab.workspace.read(summary["script_path"]) == script(body)
    assert (f"perdure resume {summary['run_id']}" in done.stderr) is bool(code)


@cached_only
def test_an_error_in_a_child_shows_its_line(lab):
    child = lab.workspace.write(".claude/workflows/kid.js", script("log('x')\n  missing()", name="kid"))
    done = lab.cli("run", "--script", script("await workflow('k' + 'id')"))
    assert f"{child}:3:3: ReferenceError: missing is not defined\n      missing()\n      ^" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["branch-sumary"], "Did you mean 'branch-summary'?"),
        (["none.js"], "Cannot read"),
        (["branch-summary", "--args", "{oops"], "not valid JSON"),
        (["branch-summary", "--arg", "base=1"], "args.base: 1 is not of type 'string'"),
        (["branch-summary", "--workspace", "none"], "is not a folder"),
        (["branch-summary", "--env", "UNSET"], "Export it first"),
        (["--script", script("let let")], "<script>:2:"),
        (["--script", script("", needs=["network"])], "Add --network"),
        ([], "Say what to run"),
        (["branch-summary"], "Export ANTHROPIC_API_KEY"),
    ],
)
def test_bad_input_is_refused_before_a_run_or_a_service_exists(own_lab, arguments, said):
    done = own_lab.cli("run", *arguments, env=NO_KEY if "API_KEY" in said else {})
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr
    assert not (own_lab.home.path / "services.json").exists()


@pytest.mark.ci_only
def test_without_a_sandbox_that_holds_only_full_access_runs(own_lab):
    env = {"PATH": f"{own_lab.workspace.path}/bin:{os.environ['PATH']}"}
    run = ("run", "--id", "mine", "--script", script("return await agent('a')"))
    failing, leaking = "echo 'no namespaces' >&2; exit 1", 'while [ "$1" != -- ]; do shift; done; shift; exec "$@"'
    for fake in (failing, leaking):
        own_lab.workspace.write("bin/bwrap", f"#!/bin/sh\n{fake}").chmod(0o755)
        refused = own_lab.cli(*run, env=env)
        assert (refused.returncode, own_lab.runs(), "no namespaces" in refused.stderr) == (2, [], fake == failing)
        assert "--permissions full-access" in refused.stderr
        assert [check["name"] for check in own_lab.json("doctor", env=env)["checks"] if not check["ok"]] == ["sandbox"]
    assert own_lab.cli(*run, "--permissions", "full-access").stdout == "ok\n"


def test_validate_needs_no_server_and_no_key(own_lab):
    assert own_lab.json("validate", "branch-summary", env=NO_KEY)["valid"]
    clock = own_lab.cli("validate", "--script", script("if (args) Date.now()"), env=NO_KEY)
    assert (clock.returncode, "<script>:2:11" in clock.stderr) == (2, True)
    assert list(own_lab.home.path.iterdir()) == []


@pytest.mark.ci_only
def test_a_stub_run_needs_no_key_and_ends_with_its_calls_by_phase_and_model(own_lab):
    done = own_lab.cli("run", "branch-summary", "--stub", env=NO_KEY)
    assert (done.returncode, json.loads(done.stdout)["filesChanged"], own_lab.model.requests) == (0, 1, [])
    assert [line.split() for line in done.stderr.splitlines()[-2:]] == [
        ["Summarise", "1", "call", "1", "claude-sonnet-5-6"],
        ["Polish", "1", "call", "1", "claude-haiku-5-5"],
    ]
    assert own_lab.cli("run", "--script", script("return await agent('a')")).stdout == "ok\n"


@cached_only
def test_a_detached_run_can_be_listed_and_waited_for_and_starts_once(lab):
    lab.model.answer = lab.model.hold
    run_id = f"once-{lab.workspace.path.parent.name}"
    start = ("run", "--detach", "--id", run_id, "--script", script("return await agent('a')"))
    assert [lab.cli(*start).stdout for _ in range(2)] == [f"{run_id}\n"] * 2
    assert (lab.cli("result", run_id).returncode, lab.json("list")[0]["status"]) == (6, "running")
    lab.model.release.set()
    assert lab.cli("result", run_id, "--wait").stdout == "released\n"
    assert (lab.cli(*start).returncode, len(lab.model.requests)) == (0, 1)


@cached_only
@pytest.mark.parametrize(
    ("how", "status"), [("stop", "stopped"), (signal.SIGINT, "stopped"), (signal.SIGHUP, "completed")]
)
def test_stop_and_ctrl_c_stop_a_run_and_a_closed_terminal_does_not(lab, how, status):
    lab.model.answer = lab.model.hold
    process = lab.spawn("run", "--script", script("await agent('a')"))
    until(lambda: lab.model.requests)
    if how == "stop":
        assert lab.json("stop", "last")["status"] == "stopped"
    else:
        process.send_signal(how)
    _, said = process.communicate()
    lab.model.release.set()
    assert lab.wait("last").status == status
    assert status == "completed" or (process.returncode, "perdure resume test-" in said) == (4, True)


@cached_only
def test_branch_summary_passes_each_stages_work_on(lab):
    replies = iter(
        [deliver({"mergeBase": "abc123", "files": ["a.py"]}), say("DRAFT"), deliver({"headline": "H", "summary": "S"})]
    )
    lab.model.answer = lambda _: next(replies)
    summary = lab.run(name="branch-summary", args={"base": "release"})
    assert summary.result == {"headline": "H", "summary": "S", "mergeBase": "abc123", "filesChanged": 1}
    assert [
        word in prompt for word, prompt in zip(("release", "abc123..HEAD", "DRAFT"), lab.model.prompts, strict=True)
    ] == [True] * 3


def test_validate_imports_nothing_heavy(own_lab):
    said = own_lab.cli("validate", "--script", script(""), env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "quickjs" in said
    assert [name for name in ("temporalio", "anthropic", "sqlalchemy", "jsonschema") if name in said] == []
