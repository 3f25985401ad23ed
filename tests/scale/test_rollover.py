"""Continue-as-new is invisible to scripts and to commands."""

import os
import signal
import sqlite3
import threading
from collections import Counter
from contextlib import closing

import pytest

from support.lab import cached_only, until
from support.model import say, turns, use

CHAIN = "const said = []; for (let n = 0; n < args; n++) said.push(await agent(`${n}`));"


@pytest.fixture
def rolling(lab):
    lab.home.config_file.write_text("history_events = 50")
    lab.model.answer = lambda request: lab.model.hold(request) if request.prompt == "slow" else say(request.prompt)
    return lab


def executions(lab, run_id):
    return lab.temporal(lambda client: client.count_workflows(f"WorkflowId = '{run_id}'")).count


@pytest.mark.ci_only
def test_a_slow_agent_a_timer_and_a_question_stay_open_across_rollovers(rolling):
    lab = rolling
    body = f"""const open = [agent('slow'), perdure.ask('?'), new Promise(done => setTimeout(done, 8000, 'rang'))]
        setTimeout(() => log('never'), 1e7); {CHAIN} return [said.join(), ...await Promise.all(open)]"""
    run_id = lab.start(body, args=30)
    until(lambda: lab.status(run_id).calls.succeeded == 30 and executions(lab, run_id) >= 3)
    lab.call(run_id, "answer", value="yes")
    lab.model.release.set()
    events, summary = lab.events(run_id), lab.status(run_id)

    assert summary.result == [",".join(map(str, range(30))), "released", "yes", "rang"]
    assert (len(lab.model.requests), [each["run_id"] for each in lab.json("list")].count(run_id)) == (31, 1)
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert sorted(event["call"] for event in events if event["type"] == "call_ended") == list(range(1, 33))
    assert lab.resume(summary).calls.live == 0


@pytest.mark.ci_only
@cached_only
def test_a_worker_killed_in_a_rollover_loses_nothing(lab):
    """The journal's trip to the store is part of the rollover, so a store that blocks it holds the worker there."""
    lab.home.config_file.write_text("history_events = 50")
    lab.model.answer = lambda request: say(request.prompt.ljust(20_000))
    lab.run("return 1")
    with closing(sqlite3.connect(lab.home.store_file, isolation_level=None, timeout=60)) as store:
        store.execute(
            "CREATE TRIGGER hold BEFORE INSERT ON blobs WHEN instr(NEW.data, CAST('\"CallReturned\"' AS BLOB)) "
            "BEGIN SELECT abs(-9223372036854775807 - 1); END"
        )
        run_id = lab.start(f"{CHAIN} return said.map(Number)", args=30)
        until(lambda: "integer overflow" in lab.home.log_file("worker").read_text())
        assert executions(lab, run_id) == 1
        os.kill(lab.pid("worker"), signal.SIGKILL)
        store.execute("DROP TRIGGER hold")
    assert (lab.wait(run_id).result, len(lab.model.requests)) == (list(range(30)), 30)
    assert executions(lab, run_id) > 1


@cached_only
def test_the_status_of_a_long_run_counts_every_call_and_so_does_its_end_in_temporal(lab):
    lab.model.answer = lab.model.hold
    run_id = lab.start("phase('P'); await parallel(Array(6000).fill(() => agent('a')))", max_agents=6000, concurrency=3)
    calls = until(lambda: (now := lab.status(run_id).calls).running and now)
    assert (calls.total, calls.queued, calls.running) == (6000, 5997, 3)
    lab.temporal(lambda client: client.get_workflow_handle(run_id).terminate())
    assert lab.wait(run_id).phases[0].calls.cancelled == 6000
    types = Counter(event["type"] for event in lab.events(run_id))
    assert types == {"run_started": 1, "phase": 1, "call_queued": 6000, "call_started": 3, "run_ended": 1}


@pytest.mark.ci_only
@cached_only
def test_a_run_that_may_queue_100_000_calls_has_time_to_and_records_its_events_in_batches(lab):
    lab.model.answer = lab.model.hold
    run_id = lab.start("await parallel(Array(6000).fill(() => agent('a')))", max_agents=100_000, concurrency=3)
    until(lambda: lab.status(run_id).calls.running)
    assert lab.call(run_id, "stop").calls.cancelled == 6000
    assert [event["seq"] for event in lab.events(run_id)] == list(range(1, 1 + 6000 + 3 + 6000 + 1 + 1))
    described = lab.temporal(lambda client: client.get_workflow_handle(run_id).describe())
    assert described.raw_description.execution_config.default_workflow_task_timeout.seconds >= 65


@pytest.mark.ci_only
@cached_only
def test_a_call_that_is_held_while_a_busy_script_rolls_over_is_not_scheduled_twice(rolling):
    lab, second_turn = rolling, threading.Event()

    def slow(request):
        lab.model.hold(request)
        return use("Glob", pattern="*")

    steps = turns(slow, lambda _: second_turn.wait(120) and say("done"))
    lab.model.answer = lambda request: steps(request) if request.prompt == "slow" else say("ok")
    body = """
        const slow = agent('slow')
        await agent('first')
        for (let n = 0; n < 20_000; n++) await agent('refused', { agentType: `none ${n}` }).catch(() => {})
        return [await agent('last'), await slow]"""
    run_id = lab.start(body, max_agents=30_000)
    until(lambda: "slow" in lab.model.prompts and lab.status(run_id).calls.failed, 30)
    lab.call(run_id, "pause")
    lab.model.release.set()
    until(lambda: not lab.temporal(lambda client: is_pending(client, run_id, "1")))
    lab.call(run_id, "unpause")
    until(lambda: "last" in lab.model.prompts, 90)
    second_turn.set()
    assert lab.wait(run_id).result == ["ok", "done"]


async def is_pending(client, run_id, activity_id):
    described = await client.get_workflow_handle(run_id).describe()
    return any(each.activity_id == activity_id for each in described.raw_description.pending_activities)
