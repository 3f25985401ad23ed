"""Turns Ctrl-C into a request to stop the run that a command has started."""

import asyncio
import signal
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from perdure.cli.render.terminal import tell

T = TypeVar("T")


@contextmanager
def interrupts() -> Iterator[asyncio.Event]:
    """Yields an event that the first Ctrl-C sets, so that a run that is just starting can still be stopped.

    A second Ctrl-C exits at once.
    """
    loop, interrupted = asyncio.get_running_loop(), asyncio.Event()

    def first() -> None:
        loop.remove_signal_handler(signal.SIGINT)
        tell("Stopping the run. Press Ctrl-C again to leave at once.")
        interrupted.set()

    loop.add_signal_handler(signal.SIGINT, first)
    try:
        yield interrupted
    finally:
        loop.remove_signal_handler(signal.SIGINT)


async def unless(interrupted: asyncio.Event, starting: Awaitable[T]) -> T | None:
    """Returns the run once it has started, or None if Ctrl-C comes first."""
    work, watch = asyncio.ensure_future(starting), asyncio.ensure_future(interrupted.wait())
    await asyncio.wait([work, watch], return_when=asyncio.FIRST_COMPLETED)
    for task in (work, watch):
        task.cancel()
    await asyncio.wait([work])
    return None if work.cancelled() else work.result()
