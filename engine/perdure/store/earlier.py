"""Reads the results that a resumed run can reuse from earlier runs. It needs nothing from Temporal."""

import msgspec

from perdure.common.values import decode
from perdure.model.calls import CallId, Earlier, Outcome
from perdure.model.events import CallEnded, CallQueued, TimerFired
from perdure.store import continuation, events, runs
from perdure.store.connection import Connection


def load(connection: Connection, run_key: str) -> tuple[Earlier, ...]:
    """Returns the calls and timers of a run and of the runs that it resumed.

    A run that ended early passes on the calls that it never reached, unless it changed files that they saw.
    """
    reader = _Reader(connection)
    records: dict[str, Earlier] = {}
    row, changed = runs.by_key(connection, run_key), set[str]()
    while row:
        found, queued = reader.records(row.key)
        stale = {each.identity for each in queued.values() if each.files in changed and not each.final}
        for record in found:
            if record.identity not in stale:
                records.setdefault(record.identity, record)
        writers = (number for number, (_, outcome) in reader.rows(row.key).items() if outcome and outcome.wrote)
        changed |= {(number in queued and queued[number].files) or "workspace" for number in writers}
        row = runs.by_key(connection, row.resumed_from) if row.resumed_from else None
    return tuple(records.values())


class _Reader:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._rows: dict[str, dict[int, tuple[str, Outcome | None]]] = {}

    def rows(self, run_key: str) -> dict[int, tuple[str, Outcome | None]]:
        """Returns the identity and outcome of each call that a worker started."""
        if run_key not in self._rows:
            query = "SELECT number, identity, outcome FROM calls WHERE run_key = ? ORDER BY number"
            self._rows[run_key] = rows = {
                number: (identity, decode(outcome, Outcome) if outcome else None)
                for number, identity, outcome in self._connection.rows(query, run_key)
                if identity
            }
            for number in continuation.pending_restarts(self._connection, run_key) & rows.keys():
                identity, outcome = rows[number]  # which is of the attempt that was thrown away
                rows[number] = identity, outcome and msgspec.structs.replace(outcome, status="cancelled")
        return self._rows[run_key]

    def records(self, run_key: str) -> tuple[list[Earlier], dict[int, CallQueued]]:
        """Returns a run's records, and the event that queued each call.

        The records are in event order, and calls that never reported back come last.
        """
        queued: dict[int, CallQueued] = {}
        identities: dict[int, str] = {}
        settled = []
        for event in events.all_after(self._connection, run_key):
            match event:
                case TimerFired(identity):
                    settled.append(Earlier(identity))
                case CallQueued(identity=str(identity)):
                    queued[event.call], identities[event.call] = event, identity
                case CallEnded(status="skipped") if event.call in queued:
                    settled.append(Earlier(identities[event.call], outcome=Outcome("skipped")))
                case CallEnded(answer={"value": value}):
                    settled.append(Earlier(identities[event.call], outcome=Outcome("succeeded", value)))
                case CallEnded(source=CallId() as source):
                    settled.append(self._stored(source))
                case CallEnded() if event.call in self.rows(run_key):
                    settled.append(self._stored(CallId(run_key, event.call)))
        started = [self._stored(CallId(run_key, number)) for number in self.rows(run_key)]
        sources = [event.why_live.continues for event in queued.values() if event.why_live]
        continued = [self._stored(source) for source in sources if source]
        return [*settled, *started, *continued], queued

    def _stored(self, source: CallId) -> Earlier:
        identity, outcome = self.rows(source.run_key)[source.number]
        return Earlier(identity, source, outcome)
