"""A run's event log. Batches may arrive twice or out of order; readers see a prefix without gaps."""

from collections.abc import Iterator, Sequence

from perdure.common.values import decode, encode
from perdure.model.commands import EventBatch
from perdure.model.events import Event, ScriptRestarted, call_of
from perdure.model.summary import Summary
from perdure.replay.core.summary_fold import SummaryFold
from perdure.store import ledger, runs, summary_folds
from perdure.store.connection import Connection

PAGE = 5000
_EVENTS_BETWEEN_FOLDS = 1000


def record(connection: Connection, batch: EventBatch) -> None:
    if batch.events:
        rows = [(batch.run_key, event.seq, call_of(event), encode(event)) for event in batch.events]
        connection.run_for_each("INSERT INTO events VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", rows)
        if any(event.seq % _EVENTS_BETWEEN_FOLDS == 0 for event in batch.events):
            summary_folds.save(connection, batch.run_key, fold(connection, batch.run_key))
    if batch.controls.version and ledger.set_controls(connection, batch.run_key, batch.controls):
        runs.set_open_status(connection, batch.run_key, "paused" if batch.controls.paused else "running")


def after(connection: Connection, run_key: str, cursor: int = 0, most: int = PAGE) -> list[Event]:
    rows = connection.rows(
        "SELECT seq, body FROM events WHERE run_key = ? AND seq > ? ORDER BY seq LIMIT ?", run_key, cursor, most
    )
    return [decode(body, Event) for expected, (seq, body) in enumerate(rows, cursor + 1) if seq == expected]


def all_after(connection: Connection, run_key: str, cursor: int = 0) -> Iterator[Event]:
    while page := after(connection, run_key, cursor):
        yield from page
        cursor = page[-1].seq


def of_call(connection: Connection, run_key: str, number: int) -> list[Event]:
    return of_calls(connection, run_key, [number])[number]


def of_calls(connection: Connection, run_key: str, numbers: Sequence[int]) -> dict[int, list[Event]]:
    query = (
        f"SELECT call, body FROM events WHERE run_key = ? AND call IN ({', '.join('?' * len(numbers))}) ORDER BY seq"
    )
    found: dict[int, list[Event]] = {number: [] for number in numbers}
    for number, body in connection.rows(query, run_key, *numbers):
        found[number].append(decode(body, Event))
    return found


def last_restart(connection: Connection, run_key: str) -> ScriptRestarted | None:
    """Returns the restart from which a resume begins. A run that is catching up has had no other kind."""
    query = "SELECT body FROM events WHERE run_key = ? AND call IS NULL AND body LIKE ? ORDER BY seq DESC LIMIT 1"
    body = connection.value(query, run_key, '{"type":"script_restarted"%')
    restart = decode(body, ScriptRestarted) if body else None
    return None if restart and restart.catching_up else restart


def fold(connection: Connection, run_key: str) -> SummaryFold:
    """Returns the summary fold of all the run's events so far."""
    found = summary_folds.latest(connection, run_key) or SummaryFold(Summary(""))
    for event in all_after(connection, run_key, found.seq):
        found.add(event)
    return found
