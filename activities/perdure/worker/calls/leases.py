"""Manages the calls that this worker is running.

A machine's sleep, a retry or a rollover can end an activity attempt while its call is healthy. So a call runs in
the worker's own task, under a lease in the store, and attempts only attach to it.
"""

import asyncio
import secrets
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Literal

import structlog
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from perdure.agent.spans import SPANS
from perdure.common.memory import MemoryWatch
from perdure.model.calls import AgentTask, Call, CallHeld, CallId, Outcome, Usage
from perdure.model.commands import EventBatch
from perdure.model.entries import Entry
from perdure.model.plan import Plan, PlanFlag
from perdure.settings.temporal import is_open
from perdure.store import calls, events
from perdure.store.calls import Acquired, HeldElsewhere, LeaseLost, Revoked
from perdure.store.connection import Connection
from perdure.store.record import CallRecord, Draining
from perdure.worker.calls.kept_files import keep_files
from perdure.worker.calls.perform import conclude, perform
from perdure.worker.calls.slot_gate import SlotGate
from perdure.worker.context import WorkerContext
from perdure.worker.telemetry.metrics import Metrics

_TICK_SECONDS = 1.0
_HAND_BACK_SECONDS = 4.0
_GRACE_SECONDS = 2.0
"""How long an overdue lease is watched before it is taken: its holder may just have woken from the same sleep."""

log = structlog.get_logger()


class WorkerStopping(ApplicationError):
    def __init__(self) -> None:
        super().__init__("Its worker is stopping.", category=ApplicationErrorCategory.BENIGN)


@dataclass
class _LeasedCall:
    task: asyncio.Task[Outcome]
    restarts: int
    record: CallRecord | None = None
    work: asyncio.Task[Outcome] | None = None
    """The call's task, for as long as it can be interrupted."""
    interrupted: Literal["revoked", "lost", "stopping"] | None = None
    attempts: int = 0
    watch: asyncio.Task[None] | None = None

    def interrupt(self, why: Literal["revoked", "lost", "stopping"]) -> None:
        if self.interrupted is None:
            self.interrupted = why
            if self.work:
                self.work.cancel()


class LeasedCalls:
    def __init__(
        self, worker: WorkerContext, client: Client, most_calls: int | None = None, metrics: Metrics | None = None
    ) -> None:
        self.metrics = metrics or Metrics()
        self._worker, self._store, self._client = worker, worker.store, client
        self._is_draining = False
        self._slots = asyncio.Semaphore(most_calls) if most_calls else None
        self._owner = f"{client.identity}/{secrets.token_hex(4)}"
        self._calls: dict[CallId, _LeasedCall] = {}
        self._gate = SlotGate(self._store, self._calls.__contains__)

    async def attach(self, call: Call, batch: EventBatch, run_id: str) -> tuple[Outcome, Sequence[Entry]]:
        """Returns the call's outcome and its transcript."""
        while (stale := self._calls.get(call.id)) and stale.restarts < call.restarts:
            await asyncio.wait([stale.task])
        is_new = call.id not in self._calls
        leased = self._ensure_task(call.id, call, batch)
        leased.attempts += 1
        try:
            if not is_new:
                await self._store.write(events.record, batch)
            outcome, record = await asyncio.shield(leased.task), leased.record
            return outcome, record.entries if record else await self._store.read(calls.transcript_of, call.id)
        finally:
            leased.attempts -= 1
            if not leased.task.done() and (leased.watch is None or leased.watch.done()):
                leased.watch = asyncio.create_task(self._watch_unattached(call.id, leased, run_id))

    def record_of(self, call_id: CallId) -> CallRecord | None:
        leased = self._calls.get(call_id)
        return leased.record if leased else None

    async def revoke(self, call_ids: Sequence[CallId]) -> list[Outcome]:
        """Revokes the calls, and returns their outcomes once each has stopped and been cleaned up, on any worker."""
        await self._store.write(calls.revoke, call_ids)

        async def stopped(call_id: CallId) -> Outcome:
            while True:
                leased = self._ensure_task(call_id, None, None)
                leased.interrupt("revoked")
                if (outcome := await asyncio.shield(leased.task)).status != "held":
                    return outcome

        return await asyncio.gather(*map(stopped, call_ids))

    async def renew_leases(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            if held := [(leased, leased.record.lease) for leased in self._calls.values() if leased.record]:
                revoked = await self._store.write(calls.renew, self._owner, [lease for _, lease in held])
                for leased, lease in held:
                    if lease not in revoked:
                        leased.interrupt("lost")
                    elif revoked[lease]:
                        leased.interrupt("revoked")

    async def release_memory_when_idle(self) -> None:
        watch = MemoryWatch()
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            if not self._calls:
                watch.release_if_grown()

    async def drain(self, seconds: float) -> None:
        """Lets requests and commands in flight finish, and frees each lease, so that no worker need wait for it."""
        self._is_draining, deadline = True, time.monotonic() + seconds
        while self._calls and time.monotonic() < deadline + _HAND_BACK_SECONDS:
            for leased in self._calls.values():
                if leased.record:
                    leased.record.is_draining = True
                if leased.record is None or leased.record.is_waiting or time.monotonic() >= deadline:
                    leased.interrupt("stopping")
            await asyncio.sleep(0.05)

    def _ensure_task(self, call_id: CallId, call: Call | None, batch: EventBatch | None) -> _LeasedCall:
        if call_id not in self._calls:
            self._calls[call_id] = _LeasedCall(
                asyncio.create_task(self._hold(call_id, call, batch)), call.restarts if call else 0
            )
            self._calls[call_id].task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._calls[call_id]

    async def _hold(self, call_id: CallId, call: Call | None, batch: EventBatch | None) -> Outcome:
        leased = self._calls[call_id]
        try:
            acquired = await self._acquire(call_id, call, batch, leased)
            if isinstance(acquired, Outcome):
                outcome = acquired
            else:
                with SPANS.get().call(call, acquired) as finish:
                    finish(outcome := await self._run(call, acquired, leased))
            if outcome.status != "held":
                self._gate.note_end(call_id)
            return outcome
        finally:
            del self._calls[call_id]

    async def _run(self, call: Call | None, acquired: Acquired, leased: _LeasedCall) -> Outcome:
        def count(usage: Usage, model: str | None) -> None:
            asked = call.task.model if call and isinstance(call.task, AgentTask) else "other"
            self.metrics.spent(model or asked, usage)

        plan = (await self._worker.run_context(acquired.lease.call.run_key)).plan
        by_reference = PlanFlag.STORED_JOURNAL in plan.flags
        leased.record = record = CallRecord(self._store, acquired, count, by_reference=by_reference)
        record.is_draining = self._is_draining
        outcome = Outcome("cancelled")
        if call and not acquired.is_revoked and leased.interrupted is None:
            leased.work = leased.task
            try:
                outcome = await self._perform(call, record, plan)
            except Draining:
                leased.interrupted = leased.interrupted or "stopping"
            except Revoked:
                pass
            except asyncio.CancelledError:
                if leased.task.cancelling() and leased.interrupted is None:
                    raise
            finally:
                leased.work = None
                leased.task.uncancel()
        if outcome.status == "cancelled" and leased.interrupted == "lost":
            raise LeaseLost
        if outcome.status == "cancelled" and leased.interrupted == "stopping":
            await keep_files(record, await self._worker.run_context(acquired.lease.call.run_key), has_ended=False)
            await record.release(None)
            raise WorkerStopping
        return await conclude(outcome, record, self._worker, self._client)

    async def _perform(self, call: Call, record: CallRecord, plan: Plan) -> Outcome:
        if call.behind:
            record.is_waiting = True
            try:
                await self._gate.wait(plan.key, call.behind, plan.options.concurrency)
            except CallHeld as held:
                return Outcome("held", hold=held.hold)
            record.is_waiting = False
        if self._slots and self._slots.locked():
            await record.note_wait("Its worker is running as many calls as --max-calls allows.", 0)
        async with self._slots or nullcontext():
            return await perform(call, record, self._worker, self._client)

    async def _acquire(
        self, call_id: CallId, call: Call | None, batch: EventBatch | None, leased: _LeasedCall
    ) -> Acquired | Outcome:
        def attempt(connection: Connection, overdue: float | None) -> Acquired | HeldElsewhere | Outcome:
            if batch:
                events.record(connection, batch)
            return calls.acquire(connection, call_id, call, self._owner, overdue=overdue)

        overdue = None
        while isinstance(found := await self._store.write(attempt, overdue), HeldElsewhere):
            if leased.interrupted == "stopping":
                raise WorkerStopping
            overdue = found.lease_until if found.lease_until < time.time() else None
            await asyncio.sleep(_GRACE_SECONDS if overdue else _TICK_SECONDS / 4)
        return found

    async def _watch_unattached(self, call_id: CallId, leased: _LeasedCall, run_id: str) -> None:
        """Revokes a call that has no attempt if its run has been terminated. An attempt is never told why it ends."""
        while not leased.task.done() and leased.attempts == 0 and leased.interrupted is None:
            if not await is_open(self._client, run_id, call_id.run_key):
                log.info("call.orphaned", run=call_id.run_key, call=call_id.number)
                await self.revoke([call_id])
            await asyncio.wait([leased.task], timeout=_TICK_SECONDS / 2)
