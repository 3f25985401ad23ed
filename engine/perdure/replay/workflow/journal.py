"""The journal records every input to a run, so that any later execution can rebuild the run from it."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import chain

from temporalio import workflow
from temporalio.common import RawValue

from perdure.common.values import decode, encode
from perdure.model.inputs import CallReturned, Input
from perdure.replay.workflow.payloads import Rollover, pack_bytes
from perdure.replay.workflow.store_access import StoreAccess

_CHUNK_BYTES = 8 << 20


class Journal:
    """A run's inputs as JSON Lines, in chunks that never change once closed. The first chunks may be in the store."""

    def __init__(self, state: Rollover, chunks: Sequence[bytes] = ()) -> None:
        self.stored = state.journal
        """The digests of the chunks that are in the store."""
        self._closed = list(chunks)
        self._open = bytearray()
        self.length = state.journal_length + sum(chunk.count(b"\n") for chunk in chunks)

    def add(self, at: float, message: Input) -> None:
        if isinstance(message, CallReturned) and message.outcome.stored:
            message = CallReturned(message.number, message.outcome.by_reference())
        self._open += encode((at, message)).encode() + b"\n"
        self.length += 1
        if len(self._open) > _CHUNK_BYTES:
            self._close_chunk()

    def clear(self) -> None:
        self.stored, self._closed, self._open, self.length = (), [], bytearray(), 0

    def inputs(self, store: StoreAccess) -> Iterator[tuple[float, Input]]:
        """Yields the inputs of the closed chunks, and reads only one chunk at a time from the store."""
        chunks = chain(map(store.blob, self.stored), tuple(self._closed))
        return (decode(line, tuple[float, Input]) for chunk in chunks for line in chunk.splitlines())

    def move_to(self, store: StoreAccess, run_key: str) -> None:
        self._close_chunk()
        for chunk in self._closed:
            if not workflow.unsafe.is_replaying():
                store.keep(chunk, run_key)
            self.stored += (hashlib.sha256(chunk).hexdigest(),)
        self._closed = []

    def payloads(self) -> list[RawValue]:
        self._close_chunk()
        return [pack_bytes(chunk) for chunk in self._closed]

    def fingerprint(self) -> tuple[object, ...]:
        """Returns a value that differs between two journals of one execution."""
        self._close_chunk()
        return self.length, self.stored[-1:], hashlib.sha256(b"".join(self._closed[-1:])).digest()

    def _close_chunk(self) -> None:
        if self._open:
            self._closed.append(bytes(self._open))
            self._open = bytearray()
