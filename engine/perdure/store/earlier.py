"""Reads what earlier runs leave to one that resumes them. It needs nothing from Temporal."""

from perdure.common.values import JsonObject, decode, from_plain
from perdure.model.calls import CallId, Earlier, Outcome
from perdure.store import events, runs
from perdure.store.connection import Connection


def load(connection: Connection, run_key: str) -> tuple[Earlier, ...]:
    """A run that ended early passes on what it never came to, unless it changed files that those calls saw."""
    reader = _Reader(connection)
    records: dict[str, Earlier] = {}
    row, changed = runs.by_key(connection, run_key), set[str]()
    while row:
        found, queued = reader.records(row.key)
        stale = {each["identity"] for each in queued.values() if each.get("files") in changed and "final" not in each}
        for record in found:
            if record.identity not in stale:
                records.setdefault(record.identity, record)
        writers = (number for number, (_, outcome) in reader.rows(row.key).items() if outcome and outcome.wrote)
        changed |= {queued.get(number, {}).get("files", "workspace") for number in writers}
        row = runs.by_key(connection, row.resumed_from) if row.resumed_from else None
    return tuple(records.values())


class _Reader:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._rows: dict[str, dict[int, tuple[str, Outcome | None]]] = {}

    def rows(self, run_key: str) -> dict[int, tuple[str, Outcome | None]]:
        """The identity and outcome of each call that a worker took up."""
        if run_key not in self._rows:
            query = "SELECT number, identity, outcome FROM calls WHERE run_key = ? ORDER BY number"
            self._rows[run_key] = {
                number: (identity, decode(outcome, Outcome) if outcome else None)
                for number, identity, outcome in self._connection.rows(query, run_key)
                if identity
            }
        return self._rows[run_key]

    def records(self, run_key: str) -> tuple[list[Earlier], dict[int, JsonObject]]:
        """With the event that queued each call. Events give the order. Calls never heard back from come last."""
        queued: dict[int, JsonObject] = {}
        settled = []
        for event in events.all_after(self._connection, run_key):
            match event:
                case {"type": "timer_fired", "identity": identity}:
                    settled.append(Earlier(identity))
                case {"type": "call_queued", "call": number, "identity": _}:
                    queued[number] = event
                case {"type": "call_ended", "status": "skipped", "call": number} if number in queued:
                    settled.append(Earlier(queued[number]["identity"], outcome=Outcome("skipped")))
                case {"type": "call_ended", "call": number, "answer": {"value": value}}:
                    settled.append(Earlier(queued[number]["identity"], outcome=Outcome("succeeded", value)))
                case {"type": "call_ended", "source": source}:
                    settled.append(self._stored(from_plain(source, CallId)))
                case {"type": "call_ended", "call": number} if number in self.rows(run_key):
                    settled.append(self._stored(CallId(run_key, number)))
        started = [self._stored(CallId(run_key, number)) for number in self.rows(run_key)]
        sources = [event.get("why_live", {}).get("continues") for event in queued.values()]
        continued = [self._stored(from_plain(source, CallId)) for source in sources if source]
        return [*settled, *started, *continued], queued

    def _stored(self, source: CallId) -> Earlier:
        identity, outcome = self.rows(source.run_key)[source.number]
        return Earlier(identity, source, outcome)
