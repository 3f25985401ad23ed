"""Loads the conversation that a call in a thread continues."""

from perdure.model.calls import CallId
from perdure.model.entries import Entry, Opening, Restarted, last_index_of
from perdure.store import calls
from perdure.store.connection import Connection


def thread_up_to(connection: Connection, call_id: CallId | None) -> list[Entry]:
    """Returns the transcripts of a call and of those before it in its thread, oldest first."""
    entries: list[Entry] = []
    while call_id:
        own = calls.transcript_of(connection, call_id)
        entries[:0] = own = own[last_index_of(Restarted, own) :]
        call_id = next((entry.follows for entry in own if isinstance(entry, Opening)), None)
    return entries
