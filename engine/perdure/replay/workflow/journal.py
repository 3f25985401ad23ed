"""The journal records every input to a run, and carries the run from one execution to the next.

The next execution can always rebuild the run from the journal. On the same worker it takes over the parked `Run`
instead, which is in the state that a rebuild would reach. That keeps a long run's cost in proportion to its length.
"""

import hashlib
import threading
from collections.abc import Iterator, Sequence

from temporalio.common import RawValue

from perdure.common.values import decode, encode
from perdure.model.inputs import Input
from perdure.replay.core.run import Run
from perdure.replay.core.totals import Totals
from perdure.replay.workflow.guard import RecordedGuard
from perdure.replay.workflow.payloads import pack_bytes

_CHUNK_BYTES = 8 << 20
_PARKED_SECONDS = 60

_parked: dict[tuple[str, bytes], tuple[Run, RecordedGuard]] = {}


def discard_parked(execution: str) -> None:
    """Drops the runs that an execution has parked.

    The execution replays if the server rejects its rollover, and a large run must not be in memory twice.
    """
    for key in list(_parked):
        if key[0] == execution:
            _parked.pop(key, None)


class Journal:
    """A run's inputs as JSON Lines. Chunks never change once closed, so the store keeps each only once."""

    def __init__(self, chunks: Sequence[bytes]) -> None:
        self._closed = list(chunks)
        self._open = bytearray()
        self.length = sum(chunk.count(b"\n") for chunk in chunks)

    def add(self, at: float, message: Input) -> None:
        self._open += encode((at, message)).encode() + b"\n"
        self.length += 1
        if len(self._open) > _CHUNK_BYTES:
            self._close_chunk()

    def clear(self) -> None:
        self._closed, self._open, self.length = [], bytearray(), 0

    def __iter__(self) -> Iterator[tuple[float, Input]]:
        return (decode(line, tuple[float, Input]) for chunk in self._closed for line in chunk.splitlines())

    def payloads(self) -> list[RawValue]:
        self._close_chunk()
        return [pack_bytes(chunk) for chunk in self._closed]

    def park(self, execution: str, run: Run, guard: RecordedGuard) -> None:
        _parked[key := self._key(execution, run.carried)] = run, guard
        expiry = threading.Timer(_PARKED_SECONDS, _parked.pop, (key, None))  # another worker may get the run
        expiry.daemon = True
        expiry.start()

    def take_parked(self, execution: str, carried: Totals | None) -> tuple[Run, RecordedGuard] | None:
        return _parked.pop(self._key(execution, carried), None)

    def _key(self, execution: str, carried: Totals | None) -> tuple[str, bytes]:
        """Returns the key under which a run is parked.

        It covers the inputs, because a rollover that was rejected for a new result or signal parked a run with fewer.
        """
        self._close_chunk()
        position = b"%d %d" % (carried.continuations if carried else 0, self.length)
        return execution, hashlib.sha256(position + b"".join(self._closed[-1:])).digest()

    def _close_chunk(self) -> None:
        if self._open:
            self._closed.append(bytes(self._open))
            self._open = bytearray()
