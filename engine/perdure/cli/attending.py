"""Stays with a run: shows its progress, stops it on Ctrl-C, and reports how it ended."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import aclosing, contextmanager

from perdure.cli.common import show, show_json, tell
from perdure.cli.progress import progress
from perdure.cli.reporting import report
from perdure.client import RunHandle


@contextmanager
def interrupts() -> Iterator[asyncio.Event]:
    """The first Ctrl-C sets the event, so that a run which is just starting is not left behind. A second one leaves."""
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


async def announce(handle: RunHandle, *, as_json: bool) -> int:
    if as_json:
        show_json(await handle.status())
    else:
        show(handle.id)
        tell(f"Started. For its result: perdure result {handle.id} --wait")
    return 0


async def attend(handle: RunHandle, *, as_json: bool, stop_on: asyncio.Event | None = None) -> int:
    async with aclosing(handle.updates()) as updates:
        with progress() as display:
            async for update in updates:
                display(update)
                if (summary := update.summary).status != "running" or (stop_on and stop_on.is_set()):
                    break
    if stop_on and stop_on.is_set():
        summary = await handle.stop()
    return report(summary, as_json=as_json)
