import asyncio
from contextlib import closing
from types import SimpleNamespace

import pytest

from perdure.model.calls import AgentTask, Call, CallId, Controls, Outcome, Usage
from perdure.model.commands import EventBatch
from perdure.model.entries import Resumed
from perdure.settings.home import Home
from perdure.store import calls, runs
from perdure.store.connection import Connection
from perdure.store.record import CallRecord
from perdure.store.spending import Amount
from perdure.worker.calls import leases
from perdure.worker.context import WorkerContext
from support.simulation import plan_for


def test_the_lease_of_a_call_that_could_not_be_concluded_runs_out_while_others_are_renewed(monkeypatch):
    async def perform(call, *_):
        await asyncio.sleep(60 if call.label == "slow" else 0)
        return Outcome("succeeded")

    async def conclude(*_):
        raise RuntimeError("a bug")

    monkeypatch.setattr(leases, "perform", perform)
    monkeypatch.setattr(leases, "conclude", conclude)
    monkeypatch.setattr(leases, "_TICK_SECONDS", 0.01)
    worker = WorkerContext(Home.open())

    async def scenario():
        def attach(number, label):
            call = Call(CallId("key", number), label, None, AgentTask("a", "model"), label)
            return leased.attach(call, EventBatch("key", (), Controls()), "test")

        def expiries():
            return worker.store.read(Connection.rows, "SELECT lease_until FROM calls ORDER BY number")

        await worker.store.write(runs.create, plan_for(""), {}, None)
        leased = leases.LeasedCalls(worker, SimpleNamespace(identity="worker"))
        tasks = [asyncio.create_task(attach(1, "slow"))]
        with pytest.raises(RuntimeError, match="a bug"):
            await attach(2, "broken")
        before = await expiries()
        tasks.append(asyncio.create_task(leased.renew_leases()))
        while (after := await expiries())[0] == before[0]:
            await asyncio.sleep(0.01)
        assert after[1] == before[1]

    with closing(worker.store):
        asyncio.run(scenario())


def test_a_last_reply_is_stored_with_its_cost_even_if_the_call_then_waits():
    worker, usage = WorkerContext(Home.open()), Usage(output_tokens=7, requests=1)

    async def scenario():
        await worker.store.write(runs.create, plan_for(""), {}, None)
        call = Call(CallId("key", 1), "a", None, AgentTask("a", "model"), "a")
        record = CallRecord(
            worker.store, await worker.store.write(calls.acquire, call.id, call, "worker", overdue=None)
        )
        record.add(entry := Resumed())
        record.settle_soon(Amount(), usage, "model")
        await asyncio.sleep(0.1)
        assert await worker.store.read(calls.transcript_of, call.id) == [entry]
        assert await worker.store.read(calls.usage_by_call, "key", only_open=True) == {1: usage}

    with closing(worker.store):
        asyncio.run(scenario())
