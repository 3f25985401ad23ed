"""Runs: their recorded input, plan and summary."""

import time
from dataclasses import dataclass

from sqlalchemy import Connection, Select, select, update

from perdure.common.errors import Refused
from perdure.common.text import printable, suggestion
from perdure.common.values import Json, decode, encode
from perdure.run.plan import Plan
from perdure.run.summary import Summary
from perdure.store import blobs, ledger
from perdure.store.database import insert_new
from perdure.store.tables import runs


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


_NEWEST_FIRST = select(runs).order_by(runs.c.started_at.desc())


def create(connection: Connection, plan: Plan, request: Json, resumed_from: str | None) -> None:
    row = {
        "key": plan.key,
        "run_id": plan.run_id,
        "chain": plan.chain,
        "resumed_from": resumed_from,
        "name": printable(plan.script.meta.name),
        "status": "running",
        "started_at": time.time(),
        "request": blobs.put(connection, encode(request).encode()),
        "plan": blobs.put(connection, encode(plan).encode()),
    }
    connection.execute(insert_new(runs), row)
    ledger.open_account(connection, plan)


def close(connection: Connection, key: str, summary: Summary) -> None:
    stored = blobs.put(connection, encode(summary).encode())
    ended = {"status": summary.status, "ended_at": time.time(), "summary": stored}
    connection.execute(update(runs).where(runs.c.key == key).values(ended))


def set_open_status(connection: Connection, key: str, status: str) -> None:
    connection.execute(update(runs).where(runs.c.key == key, runs.c.ended_at.is_(None)).values(status=status))


def by_key(connection: Connection, key: str) -> RunRow | None:
    return next(iter(_rows(connection, select(runs).where(runs.c.key == key))), None)


def by_id(connection: Connection, run_id: str) -> RunRow | None:
    return next(iter(_rows(connection, _NEWEST_FIRST.where(runs.c.run_id == run_id).limit(1))), None)


def find(connection: Connection, wanted: str) -> RunRow:
    """By its id, a prefix of only one id, or `last`."""
    if found := by_id(connection, wanted):
        return found
    query = (
        _NEWEST_FIRST.limit(1)
        if wanted == "last"
        else _NEWEST_FIRST.where(runs.c.run_id.startswith(wanted, autoescape=True)).limit(6)
    )
    rows = _rows(connection, query)
    if len(ids := list(dict.fromkeys(row.run_id for row in rows))) > 1:
        raise Refused(f"Several runs begin with {wanted!r}: {', '.join(ids)}. Type more of the id.")
    if not rows:
        known = [row.run_id for row in recent(connection, 20)]
        raise Refused(f"There is no run {wanted!r}. {suggestion(wanted, known)} See: perdure list")
    return rows[0]


def recent(connection: Connection, limit: int) -> list[RunRow]:
    return _rows(connection, _NEWEST_FIRST.limit(limit))


def in_chain(connection: Connection, chain: str) -> list[RunRow]:
    return _rows(connection, _NEWEST_FIRST.where(runs.c.chain == chain))


def unended(connection: Connection) -> list[RunRow]:
    return _rows(connection, _NEWEST_FIRST.where(runs.c.status.in_(("running", "paused", "waiting"))))


def running_before(connection: Connection, key: str) -> list[RunRow]:
    began = select(runs.c.started_at).where(runs.c.key == key).correlate(None).scalar_subquery()
    return _rows(connection, _NEWEST_FIRST.where(runs.c.status == "running", runs.c.started_at < began))


def has_ended(connection: Connection, key: str) -> bool:
    return connection.scalar(select(runs.c.ended_at).where(runs.c.key == key)) is not None


def plan_of(connection: Connection, key: str) -> Plan:
    if (row := by_key(connection, key)) is None:
        raise LookupError(f"The store has no run {key}. Every worker needs the same PERDURE_STORE.")
    return decode(blobs.get(connection, row.plan), Plan)


def request_of(connection: Connection, row: RunRow) -> Json:
    return decode(blobs.get(connection, row.request), object)


def summary_of(connection: Connection, key: str) -> Summary | None:
    """None until the run has ended."""
    row = by_key(connection, key)
    return decode(blobs.get(connection, row.summary), Summary) if row and row.summary else None


def _rows(connection: Connection, query: Select[*tuple[Json, ...]]) -> list[RunRow]:
    return [RunRow(*row) for row in connection.execute(query)]
