"""The inbox: notes on runs that a person should look at, although they are not waiting for anyone."""

from perdure.common.text import printable
from perdure.store.connection import Connection


def add(connection: Connection, run_key: str, cause: str, note: str) -> None:
    query = (
        "INSERT INTO inbox VALUES (?, ?, ?) "
        "ON CONFLICT (run_key, cause) DO UPDATE SET note = excluded.note WHERE inbox.note != ''"
    )
    connection.run(query, run_key, cause, printable(note))


def remove(connection: Connection, run_key: str, cause: str) -> None:
    connection.run("DELETE FROM inbox WHERE run_key = ? AND cause = ?", run_key, cause)


def dismiss(connection: Connection, run_key: str) -> None:
    """Blanks a run's notes. If they were deleted, a webhook's next failed attempt would bring the run back."""
    connection.run("UPDATE inbox SET note = '' WHERE run_key = ?", run_key)


def notes(connection: Connection) -> dict[str, list[str]]:
    """Returns the notes by run key, newest run first."""
    found: dict[str, list[str]] = {}
    query = (
        "SELECT run_key, note FROM inbox JOIN runs ON key = run_key WHERE note != '' ORDER BY started_at DESC, cause"
    )
    for run_key, note in connection.rows(query):
        if note not in found.setdefault(run_key, []):
            found[run_key].append(note)
    return found
