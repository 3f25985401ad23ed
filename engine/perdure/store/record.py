"""One call's transcript and spending, as the worker that holds its lease writes them."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from perdure.model.calls import CallHeld, Outcome, Usage
from perdure.model.entries import Entry, Restarted, Resumed, last_index_of
from perdure.store import calls
from perdure.store.calls import Acquired, Addition, Lease, Revoked
from perdure.store.connection import Connection
from perdure.store.database import Store
from perdure.store.spending import Amount, Quote, Reservation, spent_by

P = ParamSpec("P")
T = TypeVar("T")
E = TypeVar("E", bound=Entry)

_SIBLING_POLL_SECONDS = 0.05


class Draining(Exception):
    """The worker is stopping, so the call must not start anything more on it."""


class CallRecord:
    """Writes a call's transcript and spending. New entries wait for the next write, so that a turn costs few commits.

    Any write raises LeaseLost if another worker has taken over.
    """

    def __init__(
        self,
        store: Store,
        acquired: Acquired,
        on_spent: Callable[[Usage, str | None], None] = lambda *_: None,
        *,
        by_reference: bool = False,
    ) -> None:
        """`on_spent` is told of each charge, with its model if that is known. `by_reference` is that of `Addition`."""
        self.store, self._on_spent, self._by_reference = store, on_spent, by_reference
        on_spent(acquired.lost, None)
        self.lease = acquired.lease
        self._first_seq = last_index_of(Restarted, acquired.transcript)
        self.entries = acquired.transcript[self._first_seq :]
        self.is_draining = False
        self.is_waiting = False
        """Whether the call has nothing in flight, and is waiting to make a request."""
        self.usage = acquired.usage
        self._written = len(self.entries)
        self._writing: asyncio.Future[Any] | None = None
        self._unsettled: tuple[Amount, Amount, Usage] | None = None
        """The arguments of a `calls.settle` that goes with the next write."""

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)

    @property
    def own_entries(self) -> list[Entry]:
        """The call's entries, without those that it took over from an earlier run."""
        return self.entries[last_index_of(Resumed, self.entries) :]

    def latest(self, kind: type[E]) -> E | None:
        return next((entry for entry in reversed(self.entries) if isinstance(entry, kind)), None)

    async def flush(self) -> None:
        await self._write(calls.append)

    async def add_with(self, entry: Entry, change: Callable[[Connection], None]) -> None:
        """Adds an entry and makes another change to the store, in one transaction."""

        def both(connection: Connection, lease: Lease, addition: Addition) -> None:
            calls.append(connection, lease, addition)
            change(connection)

        self.add(entry)
        await self._write(both)

    async def begin(self, entry: Entry) -> None:
        """Records that a change is about to begin. Raises Revoked or CallHeld, and adds nothing, if it may not."""
        self._continue_unless_draining()
        self.add(entry)
        try:
            await self._write(calls.append, if_wanted=True)
        except (Revoked, CallHeld):
            self.entries.remove(entry)
            raise

    async def reserve(self, quote: Quote) -> Reservation:
        """Reserves the worst case of a request. Raises Revoked, CallHeld or CallFailed if the call may not spend."""
        pause = _SIBLING_POLL_SECONDS
        while True:
            self._continue_unless_draining()
            if reservation := await self._write(calls.reserve, quote):
                return reservation
            await asyncio.sleep(pause)
            pause = min(1.5 * pause, 1.0)

    async def settle(self, held: Amount, usage: Usage, model: str | None = None) -> None:
        self.usage += usage
        self._on_spent(usage, model)
        await self._write(calls.settle, held, spent_by(usage), self.usage)

    def settle_soon(self, held: Amount, usage: Usage, model: str) -> None:
        """Settles in the next write, or as soon as the call waits. So a last reply needs no commit of its own."""

        def write_if_left() -> None:
            if self._unsettled:
                # If it fails, so does the next write, which is given what is unsettled again.
                asyncio.ensure_future(self.flush()).add_done_callback(lambda task: task.cancelled() or task.exception())

        self.usage += usage
        self._on_spent(usage, model)
        self._unsettled = held, spent_by(usage), self.usage
        asyncio.get_running_loop().call_soon(write_if_left)

    async def note_wait(self, cause: str, seconds: float) -> None:
        self.is_waiting = True
        await self.store.write(calls.note_wait, self.lease, cause, time.time() + seconds)

    async def note_quiet(self, cause: str | None) -> None:
        """Shows in the run's status that a request in flight yields nothing, or with None that it does again."""
        await self.store.write(calls.note_wait, self.lease, cause, time.time())

    async def release(self, outcome: Outcome | None) -> Outcome | None:
        released = await self._write(calls.release, outcome or Outcome("held"))  # which is not stored either
        assert released is not None
        if lost := released.usage.lost_requests - self.usage.lost_requests:
            cost = released.usage.cost_usd - self.usage.cost_usd
            self._on_spent(Usage(cost_usd=max(cost, 0), requests=lost, lost_requests=lost), None)
        return outcome and released

    def _continue_unless_draining(self) -> None:
        if self.is_draining:
            raise Draining
        self.is_waiting = False

    async def _write(
        self, query: Callable[Concatenate[Connection, Lease, Addition, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        # A write completes even if the call is cancelled meanwhile, so the next one must wait to see what it wrote.
        while self._writing and not self._writing.done():
            await asyncio.wait([self._writing])
        addition = Addition(self._first_seq + self._written, self.entries[self._written :], self._by_reference)
        unsettled, self._unsettled = self._unsettled, None

        def transaction(connection: Connection) -> T:
            if unsettled:
                calls.settle(connection, self.lease, Addition(0, ()), *unsettled)
            return query(connection, self.lease, addition, *args, **kwargs)

        async def write() -> T:
            try:
                result = await self.store.write(transaction)
            except Exception:
                self._unsettled = unsettled
                raise
            self._written += len(addition.entries)
            return result

        self._writing = writing = asyncio.ensure_future(write())
        return await asyncio.shield(writing)
