"""A run's event log. Batches may arrive twice or out of order; readers see a prefix without gaps."""

import json
from collections.abc import Iterator

from sqlalchemy import Connection, bindparam, select

from perdure.common.values import JsonObject
from perdure.run.messages import EventBatch
from perdure.run.summary import Summary
from perdure.run.tally import Tally
from perdure.store import ledger, runs, tallies
from perdure.store.database import insert_new
from perdure.store.tables import events

PAGE = 5000
_EVENTS_BETWEEN_TALLIES = 1000
_ADD = insert_new(events)
_AFTER = (
    select(events.c.seq, events.c.body)
    .where(events.c.run_key == bindparam("run_key"), events.c.seq > bindparam("cursor"))
    .order_by(events.c.seq)
    .limit(bindparam("most"))
)


def record(connection: Connection, batch: EventBatch) -> None:
    if batch.events:
        rows = [{"run_key": batch.run_key, "seq": event["seq"], "body": json.dumps(event)} for event in batch.events]
        connection.execute(_ADD, rows)
        if any(event["seq"] % _EVENTS_BETWEEN_TALLIES == 0 for event in batch.events):
            tallies.save(connection, batch.run_key, tally(connection, batch.run_key))
    if batch.controls.version and ledger.set_controls(connection, batch.run_key, batch.controls):
        runs.set_open_status(connection, batch.run_key, "paused" if batch.controls.paused else "running")


def after(connection: Connection, run_key: str, cursor: int = 0, most: int = PAGE) -> list[JsonObject]:
    rows = connection.execute(_AFTER, {"run_key": run_key, "cursor": cursor, "most": most}).all()
    return [json.loads(body) for expected, (seq, body) in enumerate(rows, cursor + 1) if seq == expected]


def all_after(connection: Connection, run_key: str, cursor: int = 0) -> Iterator[JsonObject]:
    while page := after(connection, run_key, cursor):
        yield from page
        cursor = page[-1]["seq"]


def tally(connection: Connection, run_key: str) -> Tally:
    """Of every event so far."""
    found = tallies.latest(connection, run_key) or Tally(Summary(""))
    for event in all_after(connection, run_key, found.seq):
        found.add(event)
    return found
