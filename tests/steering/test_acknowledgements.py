"""What a client is told when its operation cannot, or cannot yet, take effect."""

import asyncio
import os
import signal
import threading
from dataclasses import replace

import pytest
from temporalio.client import Client as Temporal
from temporalio.client import WorkflowFailureError
from temporalio.exceptions import CancelledError
from temporalio.worker import Worker

from perdure.client import Client, Refused, Unreachable
from perdure.planning import planner
from perdure.worker import PerdurePlugin
from support.lab import cached_only, script, until
from support.model import say, turns, use


def own_worker(lab, act):
    """Runs `act` with a worker in this process, so that the test can change what the worker sees."""

    async def serve():
        client = await Temporal.connect(lab.json("up")["address"])

        def start(body, **options):
            given = {"script": script(body), "workspace": str(lab.workspace.path), **options}
            return client.start_workflow("PerdureRun", given, id=queue, task_queue=queue)

        async with Worker(client, task_queue=queue, plugins=[PerdurePlugin()]):
            return await asyncio.wait_for(act(start), 60)

    queue = lab.workspace.path.parent.name
    return asyncio.run(serve())


@pytest.mark.parametrize("schema", ["undefined", "{ type: 'integer' }"])
def test_of_answers_in_one_workflow_task_only_the_one_that_the_script_gets_is_acknowledged(lab, schema):
    lab.wait(
        run_id := lab.start(f"const got = await perdure.ask('?', {{ schema: {schema} }}); await agent('a'); return got")
    )

    async def answer_thrice(client):
        os.kill(worker := lab.pid("worker"), signal.SIGSTOP)
        asyncio.get_running_loop().call_later(0.5, os.kill, worker, signal.SIGCONT)
        sent = (client.get_workflow_handle(run_id).execute_update("answer", {"value": n}) for n in range(3))
        return await asyncio.gather(*sent, return_exceptions=True)

    ends = lab.temporal(answer_thrice)
    assert [n for n, end in enumerate(ends) if not isinstance(end, Exception)] == [lab.call(run_id, "result")]
    assert [end.cause.type for end in ends if isinstance(end, Exception)] == ["Refused"] * 2


@cached_only
def test_the_client_refuses_a_dropped_answer_to_a_run_without_the_plan_flag(lab, monkeypatch):
    make_plan = planner.make_plan
    monkeypatch.setattr(planner, "make_plan", lambda *given: replace(make_plan(*given), flags=()))

    async def act(start):
        handle = await start(
            "const got = await perdure.ask('?', { schema: { type: 'integer' } }); await agent('a'); return got"
        )
        async with await Client.connect() as client:
            while not (await handle.query("status"))["questions"]:
                await asyncio.sleep(0.05)
            await client.run(handle.id).wait()
            sent = (client.run(handle.id).answer(n) for n in range(4))
            return await asyncio.gather(*sent, return_exceptions=True), (await handle.result())["result"]

    ends, result = own_worker(lab, act)
    assert [n for n, end in enumerate(ends) if not isinstance(end, Refused)] == [result]


@cached_only
def test_an_operation_that_no_worker_acts_on_is_reported_and_takes_effect_later(lab, monkeypatch):
    lab.model.answer = lab.model.hold
    run_id = lab.start("return await parallel([() => agent('a'), () => agent('b')])")
    until(lambda: len(lab.model.requests) == 2)
    monkeypatch.setattr("perdure.client.steering.PATIENCE_SECONDS", 0.3)
    os.kill(worker := lab.pid("worker"), signal.SIGSTOP)
    try:
        for name, arguments in (("skip", {"call": 1}), ("restart", {"call": 2}), ("pause", {})):
            with pytest.raises(Unreachable, match=f"The {name} was sent, but {run_id} has not acted on it"):
                lab.call(run_id, name, **arguments)
    finally:
        os.kill(worker, signal.SIGCONT)
        monkeypatch.undo()
    until(
        lambda: (
            [(call.status, call.restarts) for call in lab.call(run_id, "roster").calls.values()]
            == [("skipped", 0), ("queued", 1)]
        )
    )
    assert lab.status(run_id).status == "paused"


@cached_only
def test_skip_and_stop_do_not_wait_behind_calls_that_have_no_room_to_start(lab, monkeypatch):
    monkeypatch.setattr("perdure.replay.workflow.driver._MAX_OPEN_ACTIVITIES", 3)
    lab.model.answer = lab.model.hold

    async def act(start):
        handle = await start("await parallel([...Array(8).keys()].map(n => () => agent(`${n + 1}`)))")
        await asyncio.to_thread(until, lambda: len(lab.model.requests) == 3)
        async with await Client.connect() as client:
            await client.run(handle.id).skip(4)  # which has not started
            await handle.cancel()
            with pytest.raises(WorkflowFailureError) as ending:
                await handle.result()
            return ending.value.cause, await client.run(handle.id).status()

    cause, summary = own_worker(lab, act)
    assert isinstance(cause, CancelledError)
    assert (summary.status, summary.calls.skipped, summary.calls.cancelled) == ("stopped", 1, 7)
    assert sorted(lab.model.prompts) == ["1", "2", "3"]


@cached_only
def test_a_spending_limit_that_the_run_would_ignore_is_refused(lab):
    lab.wait(run_id := lab.start("await agent('a')", max_cost=0))
    for amount in (-1, 1e12, float("nan")):
        with pytest.raises(Refused, match="Give an amount"):
            lab.call(run_id, "unpause", max_cost=amount)


def test_a_closed_client_and_its_handles_say_so():
    async def use_late():
        async with await Client.connect() as client:
            run = client.run("last")
        client.close()
        for late in (client.list, client.inbox, run.status, run.stop):
            with pytest.raises(Refused, match="has been closed"):
                await asyncio.wait_for(late(), 30)

    asyncio.run(use_late())


@cached_only
def test_the_loser_of_two_answers_does_not_answer_the_next_question(lab):
    lab.wait(run_id := lab.start("return [await perdure.ask('Staging?'), await perdure.ask('Production?')]"))

    async def answer_late(client):
        send = client._backend.sdk.answer

        async def after_another(*arguments):
            await asyncio.to_thread(lab.call, run_id, "answer", value={2: "a", 10: "b"})
            return await send(*arguments)

        client._backend.sdk.answer = after_another
        await client.run(run_id).answer("late")

    with pytest.raises(Refused):
        lab.client(answer_late)
    until(lambda: [question["question"] for question in lab.status(run_id).questions] == ["Production?"])


@cached_only
def test_a_pause_holds_after_an_unpause_that_was_still_on_its_way(lab):
    lab.wait(run_id := lab.start("await agent('a')", max_cost=0))

    async def unpause_then_pause(client):
        os.kill(worker := lab.pid("worker"), signal.SIGSTOP)
        asyncio.get_running_loop().call_later(0.5, os.kill, worker, signal.SIGCONT)
        await client._backend.sdk.signal(run_id, "unpause", {"max_cost": 5})
        await client.run(run_id).pause()

    lab.model.answer = lab.model.hold
    lab.client(unpause_then_pause)

    def reasons():
        return [event.get("cause") for event in lab.call(run_id, "history").events if "paused" in event["type"]]

    until(lambda: reasons() == ["max_cost", None, "paused"])


@cached_only
def test_a_pause_waits_for_a_run_that_is_still_being_prepared(lab, monkeypatch):
    prepared, make_plan = threading.Event(), planner.make_plan
    monkeypatch.setattr(planner, "make_plan", lambda *given: prepared.wait(30) and make_plan(*given))

    async def act(start):
        handle = await start("await perdure.ask('?')")
        asyncio.get_running_loop().call_later(1, prepared.set)
        async with await Client.connect() as client:
            await client.run(handle.id).pause()
        status = (await handle.query("status"))["status"]
        await handle.terminate()
        return status

    assert own_worker(lab, act) == "paused"


@cached_only
def test_a_restart_outlasts_a_stop_and_a_resume(lab):
    def slow(request):
        lab.model.hold(request)
        return use("Bash", command="true")

    lab.model.answer = turns(slow, say("the old conversation"))
    run_id = lab.start("return await agent('a')")
    until(lambda: lab.model.requests)
    lab.call(run_id, "pause")
    lab.model.release.set()
    until(lambda: lab.status(run_id).calls.queued)
    lab.call(run_id, "restart", call=1)
    lab.model.answer = turns(say("a new one"), say("the old conversation"))
    assert lab.resume(lab.call(run_id, "stop")).result == "a new one"
