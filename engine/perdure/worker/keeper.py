"""The calls that this worker is running.

A sleep, a retry or a rollover each end an activity attempt while its call is healthy. So a call runs in a task
of the worker's own, under a lease in the store, and attempts only attach to it.
"""

import asyncio
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import structlog
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from perdure.common.values import JsonObject
from perdure.run.calls import Call, CallId, Outcome
from perdure.run.messages import EventBatch
from perdure.store import calls, events
from perdure.store.calls import Acquired, HeldElsewhere, LeaseLost, Revoked
from perdure.store.connection import Connection
from perdure.store.record import CallRecord, Draining
from perdure.worker.active_runs import is_open
from perdure.worker.performing import conclude, perform
from perdure.worker.resources import Resources

_TICK_SECONDS = 1.0
_HAND_BACK_SECONDS = 4.0
_GRACE_SECONDS = 2.0
"""How long an overdue lease is watched before it is taken: its holder may just have woken from the same sleep."""

log = structlog.get_logger()


class WorkerStopping(ApplicationError):
    def __init__(self) -> None:
        super().__init__("Its worker is stopping.", category=ApplicationErrorCategory.BENIGN)


@dataclass
class _Kept:
    task: asyncio.Task[Outcome]
    restarts: int
    record: CallRecord | None = None
    work: asyncio.Task[Outcome] | None = None
    """The part that can be interrupted."""
    interrupted: Literal["revoked", "lost", "stopping"] | None = None
    attempts: int = 0
    watch: asyncio.Task[None] | None = None

    def interrupt(self, why: Literal["revoked", "lost", "stopping"]) -> None:
        if self.interrupted is None:
            self.interrupted = why
            if self.work:
                self.work.cancel()


class Keeper:
    def __init__(self, resources: Resources, client: Client) -> None:
        self._resources, self._store, self._client = resources, resources.store, client
        self._is_draining = False
        self._owner = f"{client.identity}/{secrets.token_hex(4)}"
        self._kept: dict[CallId, _Kept] = {}

    async def attend(self, call: Call, batch: EventBatch, run_id: str) -> Outcome:
        while (stale := self._kept.get(call.id)) and stale.restarts < call.restarts:
            await asyncio.wait([stale.task])
        is_new = call.id not in self._kept
        kept = self._keep(call.id, call, batch)
        kept.attempts += 1
        try:
            if not is_new:
                await self._store.write(events.record, batch)
            return await asyncio.shield(kept.task)
        finally:
            kept.attempts -= 1
            if not kept.task.done() and (kept.watch is None or kept.watch.done()):
                kept.watch = asyncio.create_task(self._watch_unattended(call.id, kept, run_id))

    def progress(self, call_id: CallId) -> JsonObject | None:
        kept = self._kept.get(call_id)
        return kept.record.progress if kept and kept.record else None

    async def revoke(self, call_ids: Sequence[CallId]) -> list[Outcome]:
        """Returns when each has stopped, on whichever worker, and has been cleared up after."""
        await self._store.write(calls.revoke, call_ids)

        async def stopped(call_id: CallId) -> Outcome:
            while True:
                kept = self._keep(call_id, None, None)
                kept.interrupt("revoked")
                if (outcome := await asyncio.shield(kept.task)).status != "held":
                    return outcome

        return await asyncio.gather(*map(stopped, call_ids))

    async def renew_leases(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            if leased := [(kept, kept.record.lease) for kept in self._kept.values() if kept.record]:
                revoked = await self._store.write(calls.renew, self._owner)
                for kept, lease in leased:
                    if lease not in revoked:
                        kept.interrupt("lost")
                    elif revoked[lease]:
                        kept.interrupt("revoked")

    async def drain(self, seconds: float) -> None:
        """Lets requests and commands in flight finish, and frees each lease, so that no worker need wait for it."""
        self._is_draining, deadline = True, time.monotonic() + seconds
        while self._kept and time.monotonic() < deadline + _HAND_BACK_SECONDS:
            for kept in self._kept.values():
                if kept.record:
                    kept.record.is_draining = True
                if kept.record is None or kept.record.is_waiting or time.monotonic() >= deadline:
                    kept.interrupt("stopping")
            await asyncio.sleep(0.05)

    def _keep(self, call_id: CallId, call: Call | None, batch: EventBatch | None) -> _Kept:
        if call_id not in self._kept:
            self._kept[call_id] = _Kept(
                asyncio.create_task(self._hold(call_id, call, batch)), call.restarts if call else 0
            )
            self._kept[call_id].task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._kept[call_id]

    async def _hold(self, call_id: CallId, call: Call | None, batch: EventBatch | None) -> Outcome:
        kept = self._kept[call_id]
        try:
            acquired = await self._acquire(call_id, call, batch, kept)
            if isinstance(acquired, Outcome):
                return acquired
            kept.record = record = CallRecord(self._store, acquired)
            record.is_draining = self._is_draining
            outcome = Outcome("cancelled")
            if call and not acquired.is_revoked and kept.interrupted is None:
                kept.work = asyncio.create_task(perform(call, record, self._resources, self._client))
                await asyncio.wait([kept.work])
                try:
                    outcome = kept.work.result()
                except Draining:
                    kept.interrupt("stopping")
                except (Revoked, asyncio.CancelledError):
                    pass
            if outcome.status == "cancelled" and kept.interrupted == "lost":
                raise LeaseLost
            if outcome.status == "cancelled" and kept.interrupted == "stopping":
                await record.release(None)
                raise WorkerStopping
            return await conclude(outcome, record, self._resources)
        finally:
            del self._kept[call_id]

    async def _acquire(
        self, call_id: CallId, call: Call | None, batch: EventBatch | None, kept: _Kept
    ) -> Acquired | Outcome:
        def attempt(connection: Connection, overdue: float | None) -> Acquired | HeldElsewhere | Outcome:
            if batch:
                events.record(connection, batch)
            return calls.acquire(connection, call_id, call, self._owner, overdue=overdue)

        overdue = None
        while isinstance(found := await self._store.write(attempt, overdue), HeldElsewhere):
            if kept.interrupted == "stopping":
                raise WorkerStopping
            overdue = found.lease_until if found.lease_until < time.time() else None
            await asyncio.sleep(_GRACE_SECONDS if overdue else _TICK_SECONDS / 4)
        return found

    async def _watch_unattended(self, call_id: CallId, kept: _Kept, run_id: str) -> None:
        """An attempt is not told why it ends. If no other follows, the run may have been terminated."""
        while not kept.task.done() and kept.attempts == 0 and kept.interrupted is None:
            if not await is_open(self._client, run_id, call_id.run_key):
                log.info("call.orphaned", run=call_id.run_key, call=call_id.number)
                await self.revoke([call_id])
            await asyncio.wait([kept.task], timeout=_TICK_SECONDS / 2)
