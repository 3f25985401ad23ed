"""A run's event log. Batches may arrive twice or out of order; readers see a prefix without gaps."""

import json

from sqlalchemy import Connection, bindparam, select

from perdure.common.values import JsonObject
from perdure.run.messages import EventBatch
from perdure.store import ledger, runs
from perdure.store.database import insert_new
from perdure.store.tables import events

_ADD = insert_new(events)
_AFTER = (
    select(events.c.seq, events.c.body)
    .where(events.c.run_key == bindparam("run_key"), events.c.seq > bindparam("cursor"))
    .order_by(events.c.seq)
)


def record(connection: Connection, batch: EventBatch) -> None:
    if batch.events:
        rows = [{"run_key": batch.run_key, "seq": event["seq"], "body": json.dumps(event)} for event in batch.events]
        connection.execute(_ADD, rows)
    if batch.controls.version and ledger.set_controls(connection, batch.run_key, batch.controls):
        runs.set_open_status(connection, batch.run_key, "paused" if batch.controls.paused else "running")


def after(connection: Connection, run_key: str, cursor: int = 0) -> list[JsonObject]:
    found = []
    for expected, (seq, body) in enumerate(
        connection.execute(_AFTER, {"run_key": run_key, "cursor": cursor}).all(), cursor + 1
    ):
        if seq != expected:
            break
        found.append(json.loads(body))
    return found
