"""Totals what runs have spent. A run counts only its live calls, so a call that a resume reuses counts once."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from perdure.client.backend import Backend
from perdure.client.reading.unstored import with_notice
from perdure.common.errors import Refused
from perdure.model.calls import Usage
from perdure.store import calls, events, runs
from perdure.store.connection import Connection
from perdure.store.runs import RunRow


@dataclass(frozen=True)
class UsageGroup:
    key: str | None
    """The script, model, day or label's value. It is None for the runs that lack the label."""
    runs: int
    usage: Usage


@dataclass(frozen=True)
class UsageTotals:
    """What runs have spent, as `Client.usage` reports it."""

    by: str
    groups: tuple[UsageGroup, ...]
    runs: int
    usage: Usage


async def total_usage(
    backend: Backend, by: str, since: float, labels: Mapping[str, str], namespace: str | None
) -> UsageTotals:
    if by not in ("script", "model", "day") and not (by.startswith("label:") and by != "label:"):
        raise Refused(
            f"Usage cannot be totalled by {by!r}. Give script, model, day or label:KEY.", code="invalid_option"
        )
    rows = await backend.store.read(runs.matching, (), None, since, labels, namespace)
    spent = await backend.store.read(runs.spent_since, since)
    for row in rows:
        if row.key not in spent:
            spent[row.key] = await backend.store.read(_spent_by, row)
            if row.ended_at:  # an earlier release ended it
                await backend.store.write(runs.note_spent, row.key, spent[row.key])
    await with_notice(backend, 1, "Their cost is left out.", since=since)

    parts: dict[str | None, list[Usage]] = defaultdict(list)
    for row in rows:
        if by == "model":
            for model, usage in spent[row.key].items():
                parts[model or None].append(usage)
        else:
            parts[_key_of(row, by)].append(sum(spent[row.key].values(), Usage()))
    groups = [UsageGroup(key, len(each), sum(each, Usage())) for key, each in parts.items()]
    groups.sort(key=lambda group: (0 if by == "day" else -group.usage.cost_usd, group.key or ""))
    return UsageTotals(by, tuple(groups), len(rows), sum((group.usage for group in groups), Usage()))


def _spent_by(connection: Connection, row: RunRow) -> dict[str, Usage]:
    summary = runs.summary_of(connection, row.key)
    if summary is None:
        summary = events.fold(connection, row.key).summary(calls.usage_by_call(connection, row.key, only_open=False))
    return runs.spent_in(summary)


def _key_of(row: RunRow, by: str) -> str | None:
    if by == "day":
        return f"{datetime.fromtimestamp(row.started_at, UTC):%Y-%m-%d}"
    return row.name if by == "script" else row.labels.get(by.removeprefix("label:"))
