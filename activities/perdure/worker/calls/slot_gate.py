"""Holds back an agent that was sent ahead, until it has a slot.

An outcome is final, and a call names every agent that was open when it was sent. So however the calls are spread over
workers, the last one to begin has counted all the others that are at work.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

from perdure.model.calls import CallHeld, CallId, Hold
from perdure.store import calls, ledger
from perdure.store.connection import Connection
from perdure.store.database import Store

_PATIENCE_SECONDS = 3.0
_POLL_SECONDS, _PAUSE_POLL_SECONDS = 0.05, 1.0
_REMEMBERED_CALLS = 10_000


@dataclass(eq=False)
class _Waiter:
    run_key: str
    behind: set[int]
    concurrency: int
    has_slot: asyncio.Event

    def forget(self, ended: Collection[int]) -> None:
        self.behind.difference_update(ended)
        if len(self.behind) < self.concurrency:
            self.has_slot.set()


class SlotGate:
    def __init__(self, store: Store, is_here: Callable[[CallId], bool]) -> None:
        """`is_here` tells whether this worker is running a call, and so will hear of its end without the store."""
        self._store, self._is_here = store, is_here
        self._ended: OrderedDict[tuple[str, int], None] = OrderedDict()
        self._waiters: list[_Waiter] = []

    def note_end(self, call: CallId) -> None:
        """Call it once the call's outcome is stored."""
        self._ended[call.run_key, call.number] = None
        if len(self._ended) > _REMEMBERED_CALLS:
            self._ended.popitem(last=False)
        for waiter in self._waiters:
            if waiter.run_key == call.run_key:
                waiter.forget((call.number,))

    async def wait(self, run_key: str, behind: Collection[int], concurrency: int) -> None:
        """Raises CallHeld if the run is paused, or if no slot comes soon. The run then queues the call again."""
        still_open = {number for number in behind if (run_key, number) not in self._ended}
        if len(still_open) < concurrency:
            return
        self._waiters.append(waiter := _Waiter(run_key, still_open, concurrency, asyncio.Event()))
        deadline = time.monotonic() + _PATIENCE_SECONDS
        try:
            while not waiter.has_slot.is_set():
                if time.monotonic() > deadline:
                    raise CallHeld(Hold("no_slot"))
                are_here = all(self._is_here(CallId(run_key, number)) for number in waiter.behind)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_PAUSE_POLL_SECONDS if are_here else _POLL_SECONDS):
                        await waiter.has_slot.wait()
                        return
                waiter.forget(await self._store.read(_ended_unless_held, run_key, [*waiter.behind]))
        finally:
            self._waiters.remove(waiter)


def _ended_unless_held(connection: Connection, run_key: str, numbers: list[int]) -> list[int]:
    ledger.account(connection, run_key).raise_if_held()
    return calls.ended_among(connection, run_key, numbers)
