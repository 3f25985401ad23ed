"""Enforces an agent's `timeoutMs`, which counts only the time during which a worker has had the call."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from itertools import pairwise

from perdure.common.clock import awake_timeout
from perdure.model.calls import CallFailed
from perdure.model.entries import ClockStarted, Entry
from perdure.store.record import CallRecord


@asynccontextmanager
async def time_limit(seconds: float | None, record: CallRecord) -> AsyncIterator[None]:
    if seconds is None:
        yield
        return
    left = seconds - _seconds_used(record.own_entries)
    record.add(ClockStarted())
    try:
        async with awake_timeout(max(left, 0.001)):
            yield
    except TimeoutError:
        message = (
            f"The agent did not finish within its timeoutMs of {1000 * seconds:,.0f}. Raise that, or resume the run."
        )
        raise CallFailed("agent_timeout", message) from None


def _seconds_used(entries: Sequence[Entry]) -> float:
    """Adds up the gaps between entries, except those before a start, in which the call was paused or had no worker."""
    first = next((at for at, entry in enumerate(entries) if isinstance(entry, ClockStarted)), len(entries))
    pairs = pairwise(entries[first:])
    return sum(max(0.0, later.at - earlier.at) for earlier, later in pairs if not isinstance(later, ClockStarted))
