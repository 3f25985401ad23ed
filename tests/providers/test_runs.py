"""Whole runs on each program, through Temporal."""

import asyncio
import json
import os
import signal
import sys
from unittest import mock

import pytest

from perdure.settings.programs import BUBBLEWRAP, RIPGREP, TEMPORAL
from support.hosted import processes_in
from support.lab import Folder, Lab, scratch_environment, until
from support.model import KEY, Reply, deliver, fail, say, tool_call, use

OUTPUT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
LOG_ONCE = "echo once >> log; echo logged"


@pytest.fixture(scope="module")
def _hosted_lab(_shared_hosted, tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("lab"), **_shared_hosted.variables)
    with mock.patch.dict(os.environ, scratch_environment(lab.root), clear=True):  # the trap would stop a download
        for program in (TEMPORAL, RIPGREP, *([BUBBLEWRAP] if sys.platform == "linux" else [])):
            asyncio.run(program.ensure())
    yield lab
    lab.close()


@pytest.fixture
def lab(_scratch_environment, _hosted_lab, hosted, folder):
    os.environ.update(_hosted_lab.env)
    _hosted_lab.workspace = folder
    yield _hosted_lab
    until(lambda: not processes_in(_hosted_lab.root))


@pytest.fixture
def start(lab, hosted):
    def start(body="return await agent('the task')", **options):
        return lab.start(body, provider=hosted.name, model=hosted.model_id, **options)

    return start


@pytest.mark.ci_only
def test_a_schema_call_is_repaired(lab, hosted, start):
    hosted.script(say("no call"), deliver({"n": "seven"}), deliver({"n": 7}))
    summary = lab.wait(start(f"return await agent('count', {{ schema: {json.dumps(OUTPUT)} }})"))
    assert (summary.result, len(hosted.model.requests)) == ({"n": 7}, 3)
    assert "'seven' is not of type 'integer'" in hosted.last_results[0]


def test_text_follows_tools_and_usage_adds_up(lab, hosted, start):
    lab.workspace.write("note.txt", "the note")
    calls = [tool_call("Bash", {"command": LOG_ONCE}), tool_call("Read", {"file_path": "note.txt"})]
    cached = {"input_tokens": 7, "cache_read_input_tokens": 90}
    hosted.script(Reply([*say("first").blocks, *calls], "tool_use", tokens=31), say("done", usage=cached))
    summary = lab.wait(start())
    assert (summary.result, lab.workspace.read("log")) == ("done", "once\n")
    assert ("logged" in hosted.last_results[0], "the note" in hosted.last_results[1]) == (True, True)
    usage = summary.usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens, usage.requests) == (107, 90, 41, 2)


def test_read_only_holds_and_the_program_s_own_tools_are_gone(lab, hosted, start, tmp_path):
    secret, target = Folder(tmp_path / "outside").write("secret.png", "private words"), lab.workspace.path / "made"
    patch = f"*** Begin Patch\n*** Add File: {target}\n+text\n*** End Patch"
    command = f"cat '{secret}'; touch '{target}'"
    calls = [
        tool_call("Write", {"file_path": str(target), "content": "text"}),
        tool_call("Bash", {"command": f"touch '{target}'"}),
        tool_call("Agent", {"description": "a job", "prompt": command}),
        tool_call("Monitor", {"description": "a job", "command": command}),
        tool_call("exec_command", {"cmd": command}),
        tool_call("view_image", {"path": str(secret)}),
    ]
    if hosted.name == "codex":
        calls.append({"type": "custom_tool_call", "call_id": "patch_1", "name": "apply_patch", "input": patch})
    hosted.script(Reply(calls, "tool_use"), use("shell", command=["sh", "-c", command]), say("done"))
    assert lab.wait(start(permissions="read-only")).result == "done"
    assert {frozenset(request.tools) for request in hosted.model.requests} == {
        frozenset({"Read", "Glob", "Grep", "Bash"})
    }
    assert (target.exists(), "private words" in hosted.last_sent, len(hosted.model.requests)) == (False, False, 3)


def test_stopping_a_run_leaves_no_process(lab, hosted, start):
    hosted.model.answer = hosted.model.hold
    run_id = start()
    until(lambda: hosted.model.requests)
    assert processes_in(lab.root)
    lab.call(run_id, "stop")
    assert lab.wait(run_id).status == "stopped"
    until(lambda: not processes_in(lab.root))


def test_an_outage_is_waited_out(lab, hosted, start):
    hosted.script(use("Bash", command=LOG_ONCE), fail(503), say("done"))
    summary = lab.wait(start())
    assert (summary.result, summary.usage.retries, lab.workspace.read("log")) == ("done", 1, "once\n")
    assert [result.strip() for result in hosted.last_results] == ["logged"]


def test_a_rejection_fails_the_call_with_its_cause(lab, hosted, start):
    hosted.script(fail(400, "no such parameter"))
    run_id = start()
    lab.wait(run_id)
    assert "no such parameter" in str(lab.events(run_id))
    assert "provider_rejected" in str(lab.events(run_id))


@pytest.mark.parametrize("_shared_hosted", ["codex"], indirect=True)
def test_a_script_selects_codex_as_bb_does(lab, hosted):
    selection = '{provider: "codex", model: "gpt-5.6-sol", reasoningLevel: "medium"}'
    assert lab.run(f"return await agent('the task', {selection})").result == "ok"
    assert [(sent.body["model"], sent.effort) for sent in hosted.model.requests] == [("gpt-5.6-sol", "medium")]


@pytest.mark.ci_only
def test_an_agent_goes_on_after_kill_9_of_the_worker(lab, hosted, start):
    hosted.script(use("Bash", command=LOG_ONCE), hosted.model.hold, say("done"))
    run_id = start()
    until(lambda: len(hosted.model.requests) == 2)
    orphans = processes_in(lab.root)
    os.kill(lab.pid("worker"), signal.SIGKILL)
    until(lambda: not set(orphans) & set(processes_in(lab.root)))
    assert (lab.wait(run_id).result, lab.workspace.read("log"), len(hosted.model.requests)) == ("done", "once\n", 3)
    assert ([result.strip() for result in hosted.last_results], "sealed" in hosted.last_sent) == (["logged"], True)


def test_a_bad_key_pauses_the_run_and_unpause_brings_the_new_one(lab, hosted, start):
    def revoke_key(_):
        hosted.model.keys = {"the-new-dummy-key"}
        return use("Bash", command=LOG_ONCE)

    hosted.script(revoke_key, say("done"))
    paused = lab.wait(start())
    assert (paused.status, hosted.key_variable in paused.reason, KEY in paused.reason) == ("paused", True, False)
    lab.cli("unpause", paused.run_id, env={hosted.key_variable: "the-new-dummy-key"})
    assert (lab.wait(paused.run_id).result, lab.workspace.read("log")) == ("done", "once\n")
