"""Orders the actions that a run can take without waiting."""

import heapq
from collections import deque
from collections.abc import Callable

Action = Callable[[], None]


class ReadyQueue:
    """A queue with three priorities: immediate actions, then reused results in recorded order, then live results."""

    def __init__(self) -> None:
        self._immediate: deque[Action] = deque()
        self._reused: list[tuple[int, Action]] = []
        self._live: deque[Action] = deque()

    def __bool__(self) -> bool:
        return bool(self._immediate or self._reused or self._live)

    def add_immediate(self, action: Action) -> None:
        self._immediate.append(action)

    def add_reused(self, order: int, action: Action) -> None:
        heapq.heappush(self._reused, (order, action))

    def add_live(self, action: Action) -> None:
        self._live.append(action)

    def pop(self) -> Action:
        if self._immediate:
            return self._immediate.popleft()
        return heapq.heappop(self._reused)[1] if self._reused else self._live.popleft()
