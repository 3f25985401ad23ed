"""Lets all the agents that use one model wait out an outage together."""

import asyncio
import math
import random
import time
from dataclasses import dataclass, field

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 15.0
_SLOW_TRIAL_SECONDS = 5.0
_UNTESTED_SECONDS = 30.0
_WIDE_OPEN = 64


def backoff(failures: int) -> float:
    return min(_FIRST_PAUSE * 2.0 ** min(failures - 1, 10), _LONGEST_PAUSE) * random.uniform(0.8, 1.0)


@dataclass(eq=False)
class Permit:
    """Permission to send one request."""

    outage: int
    """The outage count when the permit was issued. Requests in flight together count as one failure."""
    at: float = field(default_factory=time.monotonic)


class Limiter:
    """Allows one request at a time after a failure. Each answer allows one more, until the limit is lifted."""

    def __init__(self) -> None:
        self.cause = ""
        self.answered_at, self._failing_since = -math.inf, math.inf
        self._outage = 0
        self._failures = 0
        self._until = 0.0
        self._window: int | None = None
        self._trials: set[Permit] = set()
        self._queue = asyncio.Lock()
        self._moved = asyncio.Event()

    @property
    def is_holding(self) -> bool:
        return self._window is not None and (self.seconds_left > 0 or len(self._trials) >= self._window)

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._until - time.monotonic())

    @property
    def seconds_failing(self) -> float:
        """How long the outage has lasted. One that nobody has tested for a while is taken to be over."""
        now = time.monotonic()
        return max(0.0, now - self._failing_since) if now < self._until + _UNTESTED_SECONDS else 0.0

    async def admit(self) -> Permit:
        async with self._queue:
            while self.is_holding:
                self._moved.clear()
                pause = self.seconds_left
                try:
                    await asyncio.wait_for(self._moved.wait(), pause or _SLOW_TRIAL_SECONDS)
                except TimeoutError:
                    if not pause:
                        self._trials.clear()  # one slow reply must not block every agent
            self._trials.add(permit := Permit(self._outage))
            return permit

    def answered(self, permit: Permit) -> None:
        self.answered_at = time.monotonic()
        if permit.outage == self._outage:
            self._failing_since = math.inf
        if permit in self._trials and self._window is not None:
            self._failures = 0
            self._window = self._window + 1 if self._window < _WIDE_OPEN else None
        self.leave(permit)

    def failed(self, permit: Permit, cause: str, retry_after: float) -> None:
        if permit.outage == self._outage:
            self._outage += 1
            self._failures += 1
            retry_after = max(retry_after, backoff(self._failures))
            self._trials.clear()
        self.cause, self._window, self._failing_since = cause, 1, time.monotonic() - self.seconds_failing
        self._until = max(self._until, time.monotonic() + retry_after)
        self._moved.set()

    def leave(self, permit: Permit) -> None:
        if permit in self._trials:
            self._trials.remove(permit)
            self._moved.set()
