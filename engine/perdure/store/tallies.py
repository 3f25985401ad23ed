"""A long run's tally as of a recent event, so that reading its status need not fold them all. It is only a cache."""

from sqlalchemy import Connection, delete, insert, select

from perdure.common.values import decode, encode
from perdure.run.tally import Tally
from perdure.store.tables import tallies

# Raise this when Tally changes. Older ones are then made again from the events.
_FORMAT = 1


def latest(connection: Connection, run_key: str) -> Tally | None:
    body = connection.scalar(select(tallies.c.body).where(tallies.c.run_key == run_key, tallies.c.format == _FORMAT))
    return decode(body, Tally) if body else None


def save(connection: Connection, run_key: str, tally: Tally) -> None:
    connection.execute(delete(tallies).where(tallies.c.run_key == run_key))
    connection.execute(insert(tallies), {"run_key": run_key, "format": _FORMAT, "body": encode(tally)})
