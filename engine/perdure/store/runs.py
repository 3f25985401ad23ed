"""Queries on runs: their recorded input, plan and summary.

Teams can share a store, and an id is unique only in its namespace. A `namespace` of None means all of them.
"""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any

from perdure.common.errors import Refused
from perdure.common.text import printable, suggestion
from perdure.common.values import Json, decode, encode
from perdure.model.calls import Usage
from perdure.model.location import RunLocation
from perdure.model.plan import Plan
from perdure.model.summary import Summary
from perdure.store import blobs, ledger
from perdure.store.connection import Connection


@dataclass(frozen=True)
class RunRow:
    key: str
    run_id: str
    chain: str
    resumed_from: str | None
    name: str
    status: str
    started_at: float
    ended_at: float | None
    request: str
    plan: str
    summary: str | None
    location: RunLocation | None
    labels: dict[str, str]

    def is_in(self, namespace: str) -> bool:
        """A run that records no location may be in any namespace."""
        return self.location is None or self.location.namespace == namespace


_COLUMNS = ", ".join(column.name for column in fields(RunRow))


def create(
    connection: Connection, plan: Plan, request: Json, resumed_from: str | None, location: RunLocation | None = None
) -> None:
    stored = [blobs.put(connection, encode(each).encode(), plan.key) for each in (request, plan)]
    connection.run(
        f"INSERT INTO runs ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, 'running', ?, NULL, ?, ?, NULL, ?, ?) ON CONFLICT DO NOTHING",
        *(plan.key, plan.run_id, plan.chain, resumed_from, printable(plan.script.meta.name), time.time(), *stored),
        location and encode(location),
        encode(plan.options.labels),
    )
    ledger.open_account(connection, plan)


def close(connection: Connection, key: str, summary: Summary) -> None:
    if by_key(connection, key) is None:  # it has been deleted
        return
    stored = blobs.put(connection, encode(summary).encode(), key)
    connection.run(
        "UPDATE runs SET status = ?, ended_at = ?, summary = ? WHERE key = ?", summary.status, time.time(), stored, key
    )
    note_spent(connection, key, spent_in(summary))


def spent_in(summary: Summary) -> dict[str, Usage]:
    """Returns a run's usage by model. What the summary's list of models leaves out is under the empty name."""
    spent = {each.model: each.usage for each in summary.models if each.usage != Usage()}
    listed = vars(sum(spent.values(), Usage()))
    rest: dict[str, Any] = {name: round(getattr(summary.usage, name) - value, 9) for name, value in listed.items()}
    rest["cost_estimated"] = summary.usage.cost_estimated
    return spent | ({"": Usage(**rest)} if rest["requests"] else {})


def note_spent(connection: Connection, key: str, spent: dict[str, Usage]) -> None:
    connection.run("UPDATE runs SET spent = ? WHERE key = ?", encode(spent), key)


def spent_since(connection: Connection, since: float) -> dict[str, dict[str, Usage]]:
    """Returns the usage by model, by run key. It lacks open runs, and those that an earlier release ended."""
    rows = connection.rows("SELECT key, spent FROM runs WHERE started_at >= ? AND spent IS NOT NULL", since)
    return {key: decode(spent, dict[str, Usage]) for key, spent in rows}


def close_abandoned(connection: Connection, key: str, summary: Summary) -> Summary:
    """Closes a run that can no longer close itself. If it has closed meanwhile, its own summary is returned instead."""
    if stored := summary_of(connection, key):
        return stored
    close(connection, key, summary)
    return summary


def set_open_status(connection: Connection, key: str, status: str) -> None:
    connection.run("UPDATE runs SET status = ? WHERE key = ? AND ended_at IS NULL", status, key)


def by_key(connection: Connection, key: str) -> RunRow | None:
    return next(iter(_newest(connection, "key = ?", key)), None)


def by_id(connection: Connection, run_id: str, namespace: str | None = None) -> RunRow | None:
    return next(iter(_newest(connection, "run_id = ?", printable(run_id), most=1, namespace=namespace)), None)


def find(connection: Connection, wanted: str, namespace: str | None = None) -> RunRow:
    """Returns the run for an id, a unique prefix of an id, or `last`. Raises Refused if none or several match.

    Only its whole id finds a run of another namespace.
    """
    if found := by_id(connection, wanted, namespace) or by_id(connection, wanted):
        return found
    prefix, most = ("", 1) if wanted == "last" else (printable(wanted), 6)
    rows = _newest(connection, "substr(run_id, 1, ?) = ?", len(prefix), prefix, most=most, namespace=namespace)
    if len(ids := list(dict.fromkeys(row.run_id for row in rows))) > 1:
        raise Refused(
            f"Several runs begin with {wanted!r}: {', '.join(ids)}. Type more of the id.", code="ambiguous_run"
        )
    if not rows:
        known = [row.run_id for row in recent(connection, 20, namespace)]
        raise Refused(f"There is no run {wanted!r}. {suggestion(wanted, known)} See: perdure list", code="no_such_run")
    return rows[0]


def recent(connection: Connection, limit: int, namespace: str | None = None) -> list[RunRow]:
    return _newest(connection, "TRUE", most=limit, namespace=namespace)


def matching(
    connection: Connection,
    statuses: Collection[str],
    name: str | None,
    since: float,
    labels: Mapping[str, str] | None = None,
    namespace: str | None = None,
) -> list[RunRow]:
    """Returns the matching runs. Open runs match any status, because only their events and Temporal can tell it."""
    wanted: dict[str, list[object]] = {"started_at >= ?": [since]}
    if name:
        wanted["name = ?"] = [printable(name)]
    if statuses:
        wanted[f"(ended_at IS NULL OR status IN ({', '.join('?' * len(statuses))}))"] = [*statuses]
    parameters = (each for values in wanted.values() for each in values)
    rows = _newest(connection, " AND ".join(wanted), *parameters, namespace=namespace)
    return [row for row in rows if (labels or {}).items() <= row.labels.items()]


def locations_of(connection: Connection, run_id: str) -> list[RunLocation | None]:
    return [row.location for row in _newest(connection, "run_id = ?", run_id)]


def in_chain(connection: Connection, chain: str) -> list[RunRow]:
    return _newest(connection, "chain = ?", chain)


def lineage(connection: Connection, key: str) -> list[str]:
    """Returns the keys of a run and of the runs that it resumes, newest first."""
    keys, row = [], by_key(connection, key)
    while row:
        keys.append(row.key)
        row = by_key(connection, row.resumed_from) if row.resumed_from else None
    return keys


def unended(connection: Connection, namespace: str | None = None) -> list[RunRow]:
    return _newest(connection, "status IN ('running', 'paused')", namespace=namespace)


def running_before(connection: Connection, key: str) -> list[RunRow]:
    """Returns the older runs that are running, except those that are known to be on another task queue."""

    def queue_of(row: RunRow | None) -> str | None:
        return row.location.task_queue if row and row.location else None

    rows = _newest(connection, "status = 'running' AND started_at < (SELECT started_at FROM runs WHERE key = ?)", key)
    own = queue_of(by_key(connection, key))
    return [row for row in rows if own is None or queue_of(row) in (None, own)]


def has_ended(connection: Connection, key: str) -> bool:
    return connection.value("SELECT ended_at FROM runs WHERE key = ?", key) is not None


def plan_of(connection: Connection, key: str) -> Plan:
    if (row := by_key(connection, key)) is None:
        raise LookupError(f"The store has no run {key}. Every worker needs the same PERDURE_STORE.")
    return decode(blobs.get(connection, row.plan), Plan)


def request_of(connection: Connection, row: RunRow) -> Json:
    return decode(blobs.get(connection, row.request), object)


def summary_of(connection: Connection, key: str) -> Summary | None:
    """Returns the run's final summary, or None if the run has not ended."""
    row = by_key(connection, key)
    return decode(blobs.get(connection, row.summary), Summary) if row and row.summary else None


def _newest(
    connection: Connection, condition: str, *parameters: object, most: int = 2**31, namespace: str | None = None
) -> list[RunRow]:
    if namespace is not None:  # the two databases share no JSON function, and their LIKE differs
        condition = f"({condition}) AND (location IS NULL OR replace(location, ?, '') <> location)"
        parameters = (*parameters, f'"namespace":{encode(namespace)}')
    query = f"SELECT {_COLUMNS} FROM runs WHERE {condition} ORDER BY started_at DESC LIMIT ?"
    return [_row(*values) for values in connection.rows(query, *parameters, most)]


def _row(*values: Any) -> RunRow:
    *plain, location, labels = values
    plain += [location and decode(location, RunLocation), decode(labels or "{}", dict[str, str])]
    return RunRow(*plain)
