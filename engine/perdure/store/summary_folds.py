"""Caches a long run's summary fold in the table `tallies`, so that reading its status need not fold every event."""

from perdure.common.values import decode, encode
from perdure.replay.core.summary_fold import SummaryFold
from perdure.store.connection import Connection

# Raise this when SummaryFold changes. Older folds are then rebuilt from the events.
_FORMAT = 2


def latest(connection: Connection, run_key: str) -> SummaryFold | None:
    body = connection.value("SELECT body FROM tallies WHERE run_key = ? AND format = ?", run_key, _FORMAT)
    return decode(body, SummaryFold) if body else None


def save(connection: Connection, run_key: str, fold: SummaryFold) -> None:
    connection.run("DELETE FROM tallies WHERE run_key = ?", run_key)
    connection.run("INSERT INTO tallies VALUES (?, ?, ?)", run_key, _FORMAT, encode(fold))
