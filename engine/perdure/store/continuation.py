"""What a resumed run's call must know of the earlier call that it continues, beyond that call's transcript."""

from collections import Counter

from perdure.common.values import decode
from perdure.model.calls import OUTCOME_UNKNOWN, CallId
from perdure.model.events import CallEnded, CallRestarted, CallStarted, Event
from perdure.store import events, runs
from perdure.store.connection import Connection


def pending_restarts(connection: Connection, run_key: str) -> set[int]:
    """Returns the calls that a person restarted, and that no worker has started again since."""
    query = "SELECT body FROM events WHERE run_key = ? AND call IS NOT NULL AND body LIKE ?"
    found = (decode(body, Event) for (body,) in connection.rows(query, run_key, "%call_restarted%"))
    asked = Counter(event.call for event in found if isinstance(event, CallRestarted))
    done = "SELECT restarts FROM calls WHERE run_key = ? AND number = ?"
    return {number for number, count in asked.items() if count > (connection.value(done, run_key, number) or 0)}


def was_reported(connection: Connection, earlier: CallId, run_key: str) -> bool:
    """Whether the unknown outcome of the command `earlier` was reported before the run `run_key` began.

    It was if a script got the error for it, or if a run ended at that error for any command. Otherwise two commands
    that run side by side would each fail every second resume, and so cut the other off, for ever.
    """
    if any(map(_is_unknown_outcome, events.of_call(connection, earlier.run_key, earlier.number))):
        return True
    row = runs.by_key(connection, run_key)
    while row and row.key != earlier.run_key and row.resumed_from:
        row = runs.by_key(connection, row.resumed_from)
        if row and row.status != "stopped" and _ended_at_unknown_outcome(connection, row.key):
            return True
    return False


def _ended_at_unknown_outcome(connection: Connection, run_key: str) -> bool:
    """Whether the run's script got that error, and started no call afterwards."""
    found = False
    for event in events.all_after(connection, run_key):
        found = _is_unknown_outcome(event) or (found and not isinstance(event, CallStarted))
    return found


def _is_unknown_outcome(event: Event) -> bool:
    return isinstance(event, CallEnded) and event.failure is not None and event.failure.code == OUTCOME_UNKNOWN
