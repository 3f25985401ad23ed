"""A run can always be rebuilt: its limits end it first, and its large results are stored once."""

import json
import os
import signal
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from temporalio.worker import Replayer

from perdure.model.events import Logged
from perdure.model.inputs import Answered
from perdure.model.plan import PlanFlag
from perdure.replay.core.frames import UnrecordedGuard
from perdure.worker import PerdurePlugin
from support.lab import cached_only, until
from support.model import say
from support.simulation import World, plan_for, succeed

READER = """
    const sizes = args?.sizes ?? []
    while (sizes.length < 8) {
      sizes.push((await agent(`part ${sizes.length}`)).length)
      BETWEEN
    }
    return sizes"""
IN_BATCHES = READER.replace("BETWEEN", "if (sizes.length % 2 === 0) await perdure.continueWith({ sizes })")


class BusyGuard(UnrecordedGuard):
    """Reports the CPU time that a test gives it."""

    seconds = None

    def seconds_if_yielding(self, _action):
        seconds, self.seconds = self.seconds, None
        return seconds


def answer_at_length(lab, size=200_000):
    lab.model.answer = lambda request: say(request.prompt.ljust(size, "x"))


def copies_in_store(lab, text):
    with closing(sqlite3.connect(lab.home.store_file)) as store:
        tables = [name for (name,) in store.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return sum(str(row).count(text) for table in tables for row in store.execute(f"SELECT * FROM {table}"))


@pytest.mark.parametrize(("body", "calls"), [(READER.replace("BETWEEN", ""), 4), (IN_BATCHES, 8)])
def test_a_script_is_warned_and_then_ended_at_its_cpu_limit_which_continue_with_resets(body, calls):
    def answer(call):
        guard.seconds = 10
        return succeed(call.task.prompt)

    guard = BusyGuard()
    world = World(replace(plan_for(body), flags=tuple(PlanFlag), max_cpu_seconds=35), answer=answer, guard=guard)
    summary = world.finish()
    [warning] = {event.message for event in world.events if isinstance(event, Logged)}
    assert ("halfway to its limit of 35 s" in warning, summary.calls.succeeded) == (True, calls)
    assert (summary.error and (summary.error.code, "continueWith" in summary.error.message)) == (
        ("rebuild_limit", True) if calls == 4 else None
    )


def test_a_run_that_yields_after_an_answer_no_longer_says_that_it_is_waiting():
    guard = BusyGuard()
    plan = plan_for("await perdure.ask('More?'); return await perdure.ask('Sure?')")
    world = World(replace(plan, flags=tuple(PlanFlag)), guard=guard)
    assert world.run.summary().status == "waiting"
    guard.seconds = 2
    world.send(Answered(1, "yes"))
    summary = world.run.summary()
    assert (summary.status, len(summary.questions)) == ("running", 0)


@pytest.mark.ci_only
@cached_only
def test_real_cpu_time_counts_across_a_kill(lab):
    lab.home.config_file.write_text('max_script_cpu = "3s"')
    run_id = lab.start("for (;;) { for (let i = 0; i < 2e7; i++); await perdure.ask('More?') }")
    was_killed = False
    while (summary := lab.wait(run_id)).questions:
        if not was_killed and (was_killed := "halfway" in lab.cli("history", run_id).stdout):
            os.kill(lab.pid("worker"), signal.SIGKILL)
        lab.call(run_id, "answer", value="yes")
    assert (summary.error.code, was_killed) == ("rebuild_limit", True)


def test_a_run_that_read_too_much_is_resumed_in_batches_and_pays_for_nothing_twice(lab):
    lab.home.config_file.write_text("max_script_results_mib = 1\nhistory_events = 50")
    answer_at_length(lab)
    first = lab.run(READER.replace("BETWEEN", ""))
    assert (first.error.code, "1 MiB of results" in first.error.message) == ("rebuild_limit", True)
    assert first.calls.succeeded == 6

    second = lab.resume(first, IN_BATCHES.replace("return sizes", "throw Error('no')").replace("< 8", "< 4"))
    assert (second.status, second.calls.reused, lab.model.prompts) == ("failed", 4, [])
    third = lab.resume(second, IN_BATCHES)
    assert (third.result, lab.model.prompts) == ([200_000] * 8, ["part 6", "part 7"])


@cached_only
def test_a_commands_output_is_stored_once_and_outlasts_rollovers_a_kill_and_a_resume(lab):
    lab.home.config_file.write_text("history_events = 50")
    body = """
        const read = []
        for (let n = 0; n < 12; n++) read.push((await perdure.exec(`echo out$((${n} + 700)); seq 9000`)).stdout)
        await perdure.ask('Go on?')
        return read.map(text => [text.slice(0, 6), text.length])"""
    lab.wait(run_id := lab.start(body, allow_exec=True))
    os.kill(lab.pid("worker"), signal.SIGKILL)
    lab.call(run_id, "answer", value="yes")
    summary = lab.wait(run_id)
    assert summary.result == [[f"out{n}", 43_900] for n in range(700, 712)]
    assert copies_in_store(lab, "out703\\\\n1") == 1
    assert "8999\\n9000" in json.dumps(lab.json("show", run_id, "4", "--full"))

    async def replay(client):
        async for history in client.list_workflows(f"WorkflowId = '{run_id}'").map_histories():
            await Replayer(workflows=[], plugins=[PerdurePlugin()]).replay_workflow(history)
            yield history

    async def count_replayed(client):
        return len([each async for each in replay(client)])

    assert lab.temporal(count_replayed) > 1
    resumed = lab.resume(summary)
    assert (resumed.result, resumed.calls.live) == (summary.result, 0)
    lab.call(resumed.run_id, "delete", chain=True)
    assert copies_in_store(lab, "out703") == 0


@cached_only
def test_deleting_a_run_leaves_another_its_equal_result(lab):
    answer_at_length(lab)
    first, second = (lab.run("return (await agent('same')).length") for _ in range(2))
    lab.call(first.run_id, "delete")
    resumed = lab.resume(second)
    assert (resumed.result, lab.model.prompts) == (200_000, [])


@pytest.mark.ci_only
def test_a_rebuild_that_outlasts_a_workflow_task_still_ends(own_lab):
    lab, slow = own_lab, own_lab.root / "slow"
    lab.workspace.write(
        "sitecustomize.py",
        f"""import os, sys, time
if os.path.exists({str(slow)!r}) and "perdure.worker" in sys.orig_argv:
    from perdure.replay.workflow import rebuilding
    usual = rebuilding._rebuild
    rebuilding._rebuild = lambda *given: time.sleep(17) or usual(*given)
""",
    )
    os.environ["PYTHONPATH"] = str(lab.workspace.path)
    lab.home.path.mkdir(exist_ok=True)
    lab.home.config_file.write_text("history_events = 50")
    lab.wait(run_id := lab.start("for (let n = 0; n < 15; n++) await agent(`${n}`); return await perdure.ask('?')"))
    slow.touch()
    os.kill(lab.pid("worker"), signal.SIGKILL)
    lab.temporal(lambda client: client.get_workflow_handle(run_id).signal("skip", {"call": 16}))
    summary = until(lambda: (now := lab.status(run_id)).has_ended and now)
    assert (summary.status, len(lab.model.requests)) == ("completed", 15)
    assert "is being rebuilt" in lab.home.log_file("worker").read_text()
