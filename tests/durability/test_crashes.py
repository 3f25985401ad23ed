import asyncio
import os
import signal
import sqlite3
import time
from contextlib import closing

import psutil
import pytest
from temporalio.client import Client

from perdure.local.state import read_services
from support.lab import cached_only, script, until
from support.model import echo, say, turns, use

CHAIN = "const said = []; for (const step of 'abcd') said.push(await agent(step)); return said.join('')"


def sleepers(duration):
    return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", duration]]


def hold_at(lab, prompt):
    def answer(request):
        if request.prompt == prompt:
            lab.model.release.wait(200)
        return say(request.prompt.upper())

    lab.model.answer = answer


@pytest.mark.ci_only
@cached_only
@pytest.mark.parametrize(("victim", "requested"), [("worker", "abccd"), ("server", "abcd"), ("supervisor", "abcd")])
def test_a_run_finishes_unattended_after_kill_9(lab, victim, requested):
    hold_at(lab, "c")
    process = lab.spawn("run", "--script", script(CHAIN))
    until(lambda: "c" in lab.model.prompts)
    os.kill(lab.pid(victim), signal.SIGKILL)
    lab.model.release.set()
    assert (process.communicate()[0], "".join(lab.model.prompts)) == ("ABCD\n", requested)


@pytest.mark.ci_only
@cached_only
@pytest.mark.parametrize("how", ["kill -9", "down"])
def test_up_brings_a_run_back_after_everything_has_stopped(lab, how):
    hold_at(lab, "c")
    run_id = lab.start(CHAIN)
    until(lambda: "c" in lab.model.prompts)
    if how == "down":
        lab.cli("down")
    else:
        for name in ("supervisor", "server", "worker"):
            os.kill(lab.pid(name), signal.SIGKILL)
    lab.model.release.set()
    status = lab.json("status", run_id)
    assert (status["status"], status["calls"]["succeeded"], "perdure up" in status["reason"]) == ("running", 2, True)
    lab.cli("up")
    assert (until(lambda: lab.status(run_id).result), "".join(lab.model.prompts)) == ("ABCD", "abccd")


@cached_only
@pytest.mark.parametrize("permissions", ["workspace-write", "full-access"])
def test_a_command_dies_with_its_worker_and_is_not_repeated(lab, permissions):
    duration = f"601.{os.getpid()}"
    lab.model.answer = turns(use("Bash", command=f"echo once >> log; sleep {duration} & sleep {duration}"), echo)
    run_id = lab.start("return await agent('a')", permissions=permissions)
    running = until(lambda: len(found := sleepers(duration)) == 2 and found)
    lab.workspace.write("CLAUDE.md", "A preamble that was built again would hold this, and be refused.")
    os.kill(lab.pid("worker"), signal.SIGKILL)
    assert psutil.wait_procs(running, timeout=10)[1] == []
    assert "outcome is unknown" in lab.wait(run_id).result
    assert (lab.workspace.read("log"), [request.turn for request in lab.model.requests]) == ("once\n", [0, 1])


@pytest.mark.ci_only
def test_another_worker_takes_over_when_a_lease_has_run_out(own_lab):
    lab = own_lab
    lab.model.answer = turns(use("Bash", command="echo once >> log"), lab.model.hold)
    run_id = lab.start("return await agent('a')")
    until(lambda: len(lab.model.requests) == 2)
    for name in ("supervisor", "worker"):
        os.kill(lab.pid(name), signal.SIGKILL)
    lab.model.release.set()
    other = lab.spawn("worker", env={"TEMPORAL_ADDRESS": read_services(lab.home).address})
    try:
        assert until(lambda: lab.status(run_id).result) == "released"
    finally:
        other.terminate()
        other.wait()
    assert (lab.workspace.read("log"), [request.turn for request in lab.model.requests]) == ("once\n", [0, 1, 1])


@pytest.mark.ci_only
@cached_only
def test_a_locked_store_makes_a_run_wait(lab):
    hold_at(lab, "b")
    run_id = lab.start(CHAIN)
    until(lambda: "b" in lab.model.prompts)
    with closing(sqlite3.connect(lab.home.store_file, isolation_level=None)) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        lab.model.release.set()
        until(lambda: "store.waiting" in lab.home.log_file("worker").read_text())
        assert lab.status(run_id).status == "running"
    assert (lab.wait(run_id).result, "".join(lab.model.prompts)) == ("ABCD", "abcd")


@cached_only
@pytest.mark.ci_only
def test_thirty_frozen_seconds_restart_no_call(lab):
    duration = f"34.{os.getpid()}"
    command = turns(use("Bash", command=f"sleep {duration}; echo finished", timeout=20_000), echo)
    lab.model.answer = lambda request: command(request) if request.prompt == "command" else lab.model.hold(request)
    run_id = lab.start("return await parallel([() => agent('reply', { stallMs: 25000 }), () => agent('command')])")
    until(lambda: len(lab.model.requests) == 2 and sleepers(duration))
    for number, seconds in ((signal.SIGSTOP, 30), (signal.SIGCONT, 12)):
        for name in ("server", "worker"):
            os.kill(lab.pid(name), number)
        time.sleep(seconds)
    lab.model.release.set()
    assert (lab.wait(run_id).result, sorted(lab.model.prompts)) == (["released", "finished"], ["command", "reply"])


@pytest.mark.ci_only
@cached_only
@pytest.mark.parametrize("how", ["stop", "terminate"])
def test_an_ended_run_makes_no_request_after_three_seconds(lab, how):

    def answer(_):
        time.sleep(0.1)
        return use("Read", file_path="none")

    async def terminate():
        await (
            (await Client.connect(read_services(lab.home).address))
            .get_workflow_handle(run_id)
            .terminate(reason="by hand")
        )
        return time.monotonic()

    lab.model.answer = answer
    run_id = lab.start("await parallel([1, 2, 3, 4].map(n => () => agent('loop ' + n)))", max_turns=9999)
    until(lambda: len(lab.model.requests) > 20)
    ended = time.monotonic()
    if how == "stop":
        lab.call(run_id, "stop")
    else:
        ended = asyncio.run(terminate())
    time.sleep(6)
    assert lab.model.requests[-1].at < ended + 3
    summary = lab.status(run_id)
    assert (summary.status, summary.calls.cancelled, summary.usage.output_tokens > 0) == ("stopped", 4, True)

    lab.model.answer = turns(say("done"))
    assert (lab.resume(summary).status, lab.model.prompts) == ("completed", [])
