"""Reads a run from the store, and reconciles that with what Temporal reports."""

import asyncio
import math
import shlex
import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from perdure.client.backend import Backend
from perdure.client.reading.absent_home import AbsentHome
from perdure.common.errors import Refused, Unreachable
from perdure.common.values import JsonObject, to_plain
from perdure.local.owner import is_private
from perdure.local.state import read_services
from perdure.model import names
from perdure.model.calls import Usage
from perdure.model.events import Event
from perdure.model.summary import Ceiling, Summary, Wait
from perdure.planning.ceilings import why_no_ceiling
from perdure.replay.core.summary_fold import SummaryFold
from perdure.store import calls, ceilings, events, runs
from perdure.store.connection import Connection
from perdure.store.runs import RunRow

_QUICKEST_POLL, _END_POLL, _SLOWEST_POLL = 0.01, 0.04, 0.2
_CHECK_SECONDS = _BUSY_SECONDS = 1.0
_LOCAL_PATIENCE, _REMOTE_PATIENCE = 10.0, 300.0


@dataclass(frozen=True)
class Update:
    """A run's progress, as `RunHandle.updates` yields it."""

    events: list[JsonObject]
    """The events since the last update."""
    summary: Summary
    running: dict[int, str]
    """The label of each running call."""


@dataclass(frozen=True)
class _Gone:
    reason: str
    is_certain: bool
    """False if the store may yet hear from the run, as when a replica of its Temporal is behind."""


class Reader:
    def __init__(self, backend: Backend, row: RunRow) -> None:
        self._backend, self._row = backend, row
        self._fold: SummaryFold | None = None
        self._trouble: str | None = None
        self._takes_ceiling: bool | None = None
        self._task_queue = names.TASK_QUEUE
        self._absent_home = AbsentHome(row)
        self.was_found = False
        """Whether Temporal answered the last check, and had the run."""
        self.elsewhere: str | None = None
        """Advice for the user, set if the last check did not find the open run and it may be in another Temporal."""

    async def check(self, *, settle: bool = False) -> Summary:
        """Returns the summary. With `settle`, a run that its own Temporal no longer has is recorded as stopped."""
        if stored := await self._backend.store.read(runs.summary_of, self._row.key):
            return stored
        try:
            gone = await self._ask_temporal()
            self._trouble = self._trouble or await self._missing_worker()
        except Unreachable as error:
            self._trouble = self._backend.local_trouble or str(error)
            return (await self._read()).summary
        update = await self._read()
        return (
            await self._end_as_stopped(gone, settle=settle) if gone and not update.summary.has_ended else update.summary
        )

    async def follow(self, *, from_start: bool) -> AsyncGenerator[Update, None]:
        """Yields updates until the run ends, at least five times a second."""
        self._fold = SummaryFold(Summary("")) if from_start else None
        watch, pause = asyncio.create_task(self._until_gone()), _QUICKEST_POLL
        busy_at = time.monotonic()
        try:
            while True:
                is_gone = watch.done()
                update = await self._read()
                if len(update.events) == events.PAGE and not update.summary.has_ended:
                    yield update
                    continue
                if is_gone and not update.summary.has_ended:
                    update = Update(update.events, await self._end_as_stopped(watch.result(), settle=False), {})
                yield update
                if update.summary.has_ended:
                    return
                pause = min(1.2 * pause, _SLOWEST_POLL)
                busy_at = time.monotonic() if update.events else busy_at
                await self._pause(watch, pause, is_busy=time.monotonic() - busy_at < _BUSY_SECONDS)
        finally:
            if not watch.cancel():
                watch.exception()

    async def _pause(self, watch: "asyncio.Task[_Gone]", seconds: float, *, is_busy: bool) -> None:
        """A busy run may end at any moment, and asking only that costs far less than an update."""
        steps = math.ceil(seconds / _END_POLL) if is_busy else 1
        for left in reversed(range(steps)):
            await asyncio.wait([watch], timeout=seconds / steps)
            if watch.done() or (left and await self._backend.store.read(runs.has_ended, self._row.key)):
                return

    async def abandon(self, reason: str) -> Summary:
        """Records the run as stopped, without asking Temporal."""
        return await self._end_as_stopped(_Gone(reason, is_certain=True), settle=True)

    async def _read(self) -> Update:
        def query(
            connection: Connection,
        ) -> tuple[SummaryFold, list[Event], Summary | None, dict[int, Usage], Wait | None]:
            fold = self._fold or events.fold(connection, key)
            fresh = events.after(connection, key, fold.seq)
            if fold.head.script_path is None:  # until its first event
                plan = runs.plan_of(connection, key)
                fold.head = replace(fold.head, script_path=plan.script_path, ui_url=plan.ui_url)
            if len(fresh) < events.PAGE and (stored := runs.summary_of(connection, key)):
                return fold, fresh, stored, {}, None
            return (
                fold,
                fresh,
                None,
                calls.usage_by_call(connection, key, only_open=True),
                _wait(calls.commonest_wait(connection, key)),
            )

        key = self._row.key
        self._fold, fresh, stored, spent, wait = await self._backend.store.read(query)
        if stored:
            return Update(to_plain(fresh), stored, {})
        for event in fresh:
            self._fold.add(event)
        summary = replace(self._named(self._fold.summary(spent)), waiting=wait)
        if summary.has_ended:  # its result comes with the stored summary
            summary = replace(summary, status="running", reason=None, error=None)
        if wait and summary.status == "running":
            summary = replace(summary, reason=f"Waiting at least until {wait.until}: {wait.cause}")
        if summary.usage.projected_cost_usd is not None:
            summary = replace(summary, ceiling=await self._backend.store.read(self._ceiling))
        if self._trouble:
            summary = replace(summary, reason=f"{summary.reason or ''} {self._trouble}".strip())
        running = {number: call.label for number, call in self._fold.started.items() if call.state == "running"}
        return Update(to_plain(fresh), summary, running)

    def _ceiling(self, connection: Connection) -> Ceiling:
        if self._takes_ceiling is None:
            self._takes_ceiling = why_no_ceiling(runs.plan_of(connection, self._row.key)) is None
        return Ceiling(*ceilings.of(connection, self._row.key), self._takes_ceiling)

    def _named(self, summary: Summary) -> Summary:
        return replace(summary, run_id=self._row.run_id, name=self._row.name, labels=self._row.labels)

    async def _until_gone(self) -> _Gone:
        patience = _REMOTE_PATIENCE if self._backend.existing else _LOCAL_PATIENCE
        last_hope = time.monotonic()
        while True:
            if (services := read_services(self._backend.home)) and services.has_crashed and not self._backend.existing:
                await self._backend.ensure_services(implicit=services.is_implicit)
            try:
                if gone := await self._ask_temporal():
                    return gone
                last_hope = time.monotonic()
            except Unreachable as error:
                if not (self._backend.existing or self._backend.is_down):
                    last_hope = time.monotonic()  # the supervisor will bring the server back
                    self._trouble = self._backend.local_trouble
                elif time.monotonic() - last_hope > patience:
                    raise Unreachable(
                        f"{error}\nThe run lives on. Follow it: perdure result {self._row.run_id} --wait"
                    ) from None
            await asyncio.sleep(_CHECK_SECONDS)

    async def _ask_temporal(self) -> _Gone | None:
        self.was_found, self.elsewhere = False, None
        described = await self._backend.describe(self._row.run_id)
        if described is None or described.key != self._row.key:
            if await self._backend.is_connected_to(self._row.location):
                successor = await self._backend.store.read(runs.by_key, described.key) if described else None
                is_replaced = successor is not None and successor.started_at > self._row.started_at
                return _Gone("Temporal no longer has this run.", is_certain=is_replaced)
            self.elsewhere = self._trouble = _lives_elsewhere(self._row)
            return None
        self.was_found = True
        self._trouble, self._task_queue = self._backend.local_trouble or described.trouble, described.task_queue
        if described.is_open:
            if self._backend.existing and not self._trouble:
                self._trouble = await self._backend.store.read(self._absent_home.describe)
            return None
        if described.status == "completed" or await self._backend.store.read(runs.has_ended, self._row.key):
            return _Gone("It ended in Temporal, and its worker wrote to another store.", is_certain=False)
        try:
            cause = (await self._backend.sdk.last_summary(self._row.run_id)).reason
        except Refused as refused:
            cause = str(refused)
        return _Gone(f"It was {described.status} in Temporal: {cause}", is_certain=True)

    async def _missing_worker(self) -> str | None:
        services = read_services(self._backend.home)
        is_alive = services and "worker" in services.processes and services.processes["worker"].is_alive
        if not self._backend.existing:
            return None if is_alive else "No worker is running. Start one: perdure up"
        queue, own = self._task_queue, self._backend.home.worker_identity
        if services and is_alive and (services.shares(queue) or services.own_queue == queue):
            return None
        if any(is_alive or not each.startswith(own) for each in await self._backend.sdk.workers(queue)):
            return None
        if is_private(queue):
            return f"It is for one person's own worker, on {queue}, which is down. They can start it: perdure result RUN --wait"
        flag = "" if queue == names.TASK_QUEUE else f" --task-queue {shlex.quote(queue)}"
        return f"No worker has polled for over a minute. Start one: perdure worker{flag}"

    async def _end_as_stopped(self, gone: _Gone, *, settle: bool) -> Summary:
        fold = await self._backend.store.read(events.fold, self._row.key)
        fold.abandon(gone.reason)
        summary = self._named(
            fold.summary(await self._backend.store.read(calls.usage_by_call, self._row.key, only_open=False))
        )
        if gone.is_certain or settle:
            return await self._backend.store.write(runs.close_abandoned, self._row.key, summary)
        return summary


def _lives_elsewhere(row: RunRow) -> str:
    where = f"It lives in {row.location}." if row.location else "It may live in another."
    return (
        f"{row.run_id} is not in the Temporal that this shell uses. {where} To control it, use the PERDURE_HOME, "
        f"TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE that started it. If that Temporal is gone for good: "
        f"perdure stop {shlex.quote(row.run_id)} --force"
    )


def _wait(found: tuple[str, float, int] | None) -> Wait | None:
    if found is None:
        return None
    cause, until, count = found
    return Wait(cause, datetime.fromtimestamp(until, UTC).isoformat(timespec="seconds"), count)
