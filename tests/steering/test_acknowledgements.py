"""What a client is told when its operation cannot, or cannot yet, take effect."""

import asyncio
import os
import signal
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
