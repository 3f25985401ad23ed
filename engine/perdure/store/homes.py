"""Which homes have a worker running."""

import time
from typing import NamedTuple

from perdure.store.connection import Connection

ANNOUNCE_SECONDS = 3.0
_SILENT_SECONDS = 15.0


class HomeRow(NamedTuple):
    queue: str
    name: str
    seen_at: float

    @property
    def is_silent(self) -> bool:
        return time.time() - self.seen_at > _SILENT_SECONDS


def announce(connection: Connection, queue: str, name: str, pool: str | None = None) -> None:
    connection.run(
        "INSERT INTO homes VALUES (?, ?, ?, ?) ON CONFLICT (queue) DO UPDATE SET name = ?, seen_at = ?, pool = ?",
        *(queue, name, now := time.time(), pool, name, now, pool),
    )


def pool_of(namespace: str, task_queue: str) -> str:
    """Names the homes that may take one another's runs."""
    return f"{namespace} {task_queue}"


def by_queue(connection: Connection, queue: str) -> HomeRow:
    rows = connection.rows("SELECT queue, name, seen_at FROM homes WHERE queue = ?", queue)
    return HomeRow(*rows[0]) if rows else HomeRow(queue, queue, 0.0)


def beside(connection: Connection, queue: str, pool: str) -> list[HomeRow]:
    """Returns the other homes of the pool whose workers are running."""
    rows = connection.rows("SELECT queue, name, seen_at FROM homes WHERE pool = ?", pool)
    return [home for row in sorted(rows) if not (home := HomeRow(*row)).is_silent and home.queue != queue]
