"""A timeout that does not count time during which the machine was asleep or the process was frozen."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

_TICK_SECONDS = 0.5


@asynccontextmanager
async def awake_timeout(seconds: float) -> AsyncIterator[Callable[[], None]]:
    """Raises TimeoutError after `seconds` of awake time. Yields a function that restarts the countdown."""
    loop = asyncio.get_running_loop()
    left = seconds
    timer: asyncio.Handle

    def restart() -> None:
        nonlocal left
        left = seconds

    def tick(slept: float) -> None:
        nonlocal left, timer
        left -= slept  # a late tick counts only the time that it was scheduled for
        if left <= 0:
            deadline.reschedule(loop.time())
        else:
            timer = loop.call_later(step := min(left, _TICK_SECONDS, seconds / 4), tick, step)

    async with asyncio.timeout(None) as deadline:
        timer = loop.call_later(first := min(_TICK_SECONDS, seconds / 4), tick, first)
        try:
            yield restart
        finally:
            timer.cancel()
