"""Holds back the siblings of a fan-out until the first of them has put their shared prefix in the prompt cache."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

WORTHWHILE_BYTES = 6000
"""A shorter prefix is not cached at all, or saves less than a cent in a wave."""
_LONGEST_HOLD_SECONDS = 5.0
_WARM_SECONDS = 270.0  # an entry lasts 5 minutes from the start of its last use


class WarmPrefixes:
    def __init__(self) -> None:
        self._used_at: dict[str, float] = {}
        self._warming: dict[str, asyncio.Event] = {}

    @asynccontextmanager
    async def using(self, prefix: str | None) -> AsyncIterator[Callable[[], None]]:
        """Surrounds a request. It yields a function to call once the reply begins, which is when an entry exists."""
        if prefix is None:
            yield lambda: None
            return
        warming = None
        if other := self._warming.get(prefix):
            with suppress(TimeoutError):
                await asyncio.wait_for(other.wait(), _LONGEST_HOLD_SECONDS)
        elif self._used_at.get(prefix, -math.inf) <= (too_old := time.monotonic() - _WARM_SECONDS):
            self._used_at = {each: at for each, at in self._used_at.items() if at > too_old}
            self._warming[prefix] = warming = asyncio.Event()
        sent_at = time.monotonic()

        def release() -> None:
            if warming and not warming.is_set():
                warming.set()
                del self._warming[prefix]

        def began() -> None:
            self._used_at[prefix] = max(sent_at, self._used_at.get(prefix, sent_at))
            release()

        try:
            yield began
        finally:
            release()
