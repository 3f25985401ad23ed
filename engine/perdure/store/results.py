"""Stores a large result once, as a blob to which the call's row, its transcript and the run's journal all refer."""

from functools import partial

import msgspec

from perdure.common.values import Json, JsonObject, decode, encode
from perdure.model.calls import Outcome, StoredValue
from perdure.model.entries import CommandFinished, Entry
from perdure.store import blobs
from perdure.store.connection import Connection

_STORED_FROM_BYTES = 2 << 10


def put(connection: Connection, run_key: str, value: Json) -> StoredValue | None:
    """Returns None, and stores nothing, if the value is too small to be worth a reference."""
    if len(text := encode(value)) < _STORED_FROM_BYTES:
        return None
    return StoredValue(blobs.put(connection, text.encode(), run_key), len(text))


def entry_by_reference(connection: Connection, run_key: str, entry: Entry) -> Entry:
    if isinstance(entry, CommandFinished) and (stored := put(connection, run_key, entry.result)):
        return msgspec.structs.replace(entry, result={}, stored=stored)
    return entry


def read_entry(connection: Connection, body: str) -> Entry:
    entry: Entry = decode(body, Entry)
    if isinstance(entry, CommandFinished) and entry.stored:
        result = decode(blobs.get(connection, entry.stored.digest), JsonObject)
        return msgspec.structs.replace(entry, result=result, stored=None)
    return entry


def read_outcome(connection: Connection, body: str) -> Outcome:
    return whole(connection, decode(body, Outcome))


def whole(connection: Connection, outcome: Outcome) -> Outcome:
    return outcome.whole(partial(blobs.get, connection))
