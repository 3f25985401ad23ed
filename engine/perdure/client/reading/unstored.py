"""Finds the runs that an existing Temporal has and this client's store lacks, so that none is said not to exist."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from perdure.client.backend import Backend
from perdure.client.reading.foreign import ForeignReader
from perdure.common.errors import Refused, Unreachable
from perdure.common.text import counted
from perdure.model import names
from perdure.model.summary import Summary
from perdure.store import runs
from perdure.store.runs import RunRow

MOST_READ = 100
_MOST_SCANNED, _QUERY_SECONDS = 1000, 5
_REMEDY = "Set PERDURE_STORE to the store of the workers."


@dataclass(frozen=True)
class Unstored:
    run_id: str
    started_at: datetime
    ended_at: datetime | None
    summary: Summary | None
    """None if no worker answered for the run."""


async def unstored(backend: Backend, most: int, *, since: float = 0.0, only_open: bool = False) -> list[Unstored]:
    """Returns such runs among Temporal's latest, newest first. Raises Unreachable."""
    if backend.existing is None:
        return []
    status = "= 'Running'" if only_open else "!= 'ContinuedAsNew'"
    start = datetime.fromtimestamp(max(since, 1), UTC).isoformat()
    query = f"WorkflowType = '{names.WORKFLOW}' AND ExecutionStatus {status} AND StartTime >= '{start}'"
    times: dict[str, tuple[datetime, datetime | None]] = {}
    async with backend.sdk.client(if_found=True) as client:
        async for each in client.list_workflows(query, limit=_MOST_SCANNED):
            times.setdefault(each.id, (each.start_time, each.close_time))
    lacking = await backend.store.read(
        lambda connection: [each for each in times if not runs.by_id(connection, each, backend.namespace)]
    )
    lacking.sort(key=lambda run_id: times[run_id][0], reverse=True)

    async def read(run_id: str) -> Unstored | None:
        workflow, summary = ForeignReader(backend, run_id), None
        try:
            with suppress(TimeoutError, Unreachable):
                if not (described := await workflow.find()):
                    return None
                summary = await asyncio.wait_for(workflow.summary(described), _QUERY_SECONDS)
        except Refused:  # it never began
            return None
        is_beginning = summary is not None and not (summary.name or summary.has_ended)
        row = await backend.store.read(runs.by_id, run_id, backend.namespace)
        if is_beginning or row:
            return None
        return Unstored(run_id, *times[run_id], summary)

    found: list[Unstored] = []
    while lacking and (room := min(most - len(found), MOST_READ)):
        found += filter(None, await asyncio.gather(*map(read, lacking[:room])))
        del lacking[:room]
    return found


async def with_notice(
    backend: Backend, most: int, consequence: str, *, since: float = 0.0, only_open: bool = False
) -> list[Unstored]:
    """Like `unstored`, and tells the user what cannot be seen."""
    try:
        found = await unstored(backend, most, since=since, only_open=only_open)
    except Unreachable as error:
        backend.notify(f"Only the runs in this store are known. {error}")
        return []
    if found:
        count = f"{'at least ' * (len(found) == most)}{counted(len(found), 'run')}"
        backend.notify(f"Temporal has {count} that this store lacks. {consequence} {_REMEDY}")
    if silent := [each.run_id for each in found if each.summary is None]:
        backend.notify(f"No worker answered for these, so they are left out: {', '.join(silent)}")
    return found


async def newer_last(backend: Backend) -> str | None:
    """Returns the id of the last run, if only Temporal has that."""
    if backend.existing is None:
        return None
    stored = await backend.store.read(runs.recent, 1, backend.namespace)
    try:
        found = await unstored(backend, 1, since=stored[0].started_at if stored else 0.0)
    except Unreachable:
        if not stored:
            raise
        return None
    return found[0].run_id if found else None


async def stored_row(backend: Backend, wanted: str) -> RunRow:
    """Like `runs.find`, but a run that only Temporal has is neither denied nor mistaken for another."""
    store, described = backend.store, None
    if backend.existing and wanted != "last" and not await store.read(runs.by_id, wanted, backend.namespace):
        with suppress(Unreachable):
            described = await ForeignReader(backend, wanted).find()
    if not described:
        return await store.read(runs.find, wanted, backend.namespace)
    if row := await store.read(runs.by_id, wanted, backend.namespace):  # it has just begun
        return row
    if not described.is_open:
        with suppress(Unreachable):
            await backend.sdk.last_summary(wanted)  # raises the refusal of a run that never began, which no store has
    raise Refused(
        f"{wanted} is in Temporal, but not in this store ({store.place}), so only its status and result can be read. "
        + _REMEDY,
        code="elsewhere",
    )
