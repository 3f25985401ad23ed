"""Lists runs: those that match a filter, and those that need a person."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from perdure.client.backend import Backend
from perdure.client.reading.reader import Reader
from perdure.client.reading.unstored import MOST_READ, with_notice
from perdure.model.calls import Usage
from perdure.model.summary import CallCounts, Summary
from perdure.store import inbox, runs


@dataclass(frozen=True)
class RunListing:
    """One run, as `Client.list` reports it."""

    run_id: str
    name: str
    status: str
    started_at: datetime
    ended_at: datetime | None
    calls: CallCounts
    usage: Usage
    labels: dict[str, str] = field(default_factory=dict)
    namespace: str | None = None


async def list_runs(
    backend: Backend,
    limit: int,
    status: Collection[str],
    name: str | None,
    since: float,
    labels: Mapping[str, str],
    namespace: str | None,
) -> list[RunListing]:
    listed: list[RunListing] = []
    for row in await backend.store.read(runs.matching, status, name, since, labels, namespace):
        if len(listed) >= limit:
            break
        summary = await Reader(backend, row).check()
        if not status or summary.status in status:
            started = datetime.fromtimestamp(row.started_at, UTC)
            ended = datetime.fromtimestamp(row.ended_at, UTC) if row.ended_at else None
            named = replace(summary, run_id=row.run_id, name=row.name)
            listed.append(_listing(named, started, ended, row.location.namespace if row.location else None))
    if listed and len(listed) >= limit:
        since = listed[-1].started_at.timestamp()
    most = max(limit, MOST_READ) if status or name or labels else limit
    for each in await with_notice(backend, most, "Only their summaries can be read.", since=since):
        if (found := each.summary) is None or (status and found.status not in status):
            continue
        if found.name == (name or found.name) and labels.items() <= found.labels.items():
            listed.append(_listing(found, each.started_at, each.ended_at, backend.namespace))
    return sorted(listed, key=lambda each: each.started_at, reverse=True)[:limit]


async def needing_a_person(backend: Backend) -> list[Summary]:
    store = backend.store
    notes = await store.read(inbox.notes)
    rows = {row.key: row for row in await store.read(runs.unended, backend.namespace)}
    rows |= {key: row for key in notes if (row := await store.read(runs.by_key, key)) and row.is_in(backend.namespace)}
    listed = []
    for key, row in rows.items():
        summary = await Reader(backend, row).check()
        if key in notes:
            listed.append(replace(summary, reason=" ".join(filter(None, [*notes[key], summary.reason]))))
        elif _is_held_up(summary):
            listed.append(summary)
    consequence = "Their pauses and questions are shown, but not their failures and findings."
    if not (found := await with_notice(backend, MOST_READ, consequence, only_open=True)):
        await with_notice(backend, 1, "Failures and findings of such runs cannot be shown.")
    return listed + [each.summary for each in found if each.summary and _is_held_up(each.summary)]


def _is_held_up(summary: Summary) -> bool:
    return summary.status == "paused" or bool(summary.questions)


def _listing(run: Summary, started: datetime, ended: datetime | None, namespace: str | None) -> RunListing:
    return RunListing(run.run_id, run.name, run.status, started, ended, run.calls, run.usage, run.labels, namespace)
