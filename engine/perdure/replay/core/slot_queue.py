"""Decides which waiting call starts next."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from perdure.model.calls import CALL_KINDS
from perdure.model.options import Options
from perdure.replay.core.frames import Place
from perdure.replay.core.primitives import slots_for
from perdure.replay.core.trees import TreeState

_TREES_FOR_EACH_AGENT = 2


class SlotQueue:
    """Queues calls for slots, which are separate for agents, commands and merges.

    A call in a new worktree also waits while too many worktrees are in use.
    """

    def __init__(self, options: Options, is_open: Callable[[int], bool]) -> None:
        self.running: Counter[str] = Counter()
        self._capacity: dict[str, int] = {kind: slots_for(kind, options) for kind in CALL_KINDS}
        self._most_trees = _TREES_FOR_EACH_AGENT * options.concurrency
        self._is_open = is_open
        self._waiting: defaultdict[str, list[tuple[Place, int]]] = defaultdict(list)
        self._new_trees: list[tuple[Place, int, TreeState]] = []
        self._for_new_tree: defaultdict[TreeState, list[tuple[str, Place, int]]] = defaultdict(list)
        self._trees_in_use: set[TreeState] = set()

    def add(self, kind: str, place: Place, number: int, tree: TreeState | None) -> None:
        if tree and not tree.is_admitted:
            heapq.heappush(self._new_trees, (place, number, tree))
            self._for_new_tree[tree].append((kind, place, number))
            return
        if tree:
            self._trees_in_use.add(tree)
        heapq.heappush(self._waiting[kind], (place, number))

    def remove(self, kind: str, number: int) -> None:
        """Removes an open call from the queue. A closed call needs no removal, because `take` skips it."""
        self._waiting[kind] = sorted(each for each in self._waiting[kind] if each[1] != number)

    def take_next_agent(self, is_wanted: Callable[[int], bool]) -> int | None:
        """Returns the agent that is first in the queue, if it is wanted, whether or not a slot is free."""
        waiting = self._waiting.get("agent", [])
        while waiting and not self._is_open(waiting[0][1]):
            heapq.heappop(waiting)
        return heapq.heappop(waiting)[1] if waiting and is_wanted(waiting[0][1]) else None

    def take(self, agents_ahead: int = 0) -> Iterator[int]:
        """Yields the calls that can start now. Each counts as running until the caller lowers `running`.

        The agents that have been sent ahead get the first free slots.
        """
        # An idle worktree does not count, so a script that needs all of its worktrees at once still gets them.
        self._trees_in_use = {tree for tree in self._trees_in_use if tree.open_calls}
        while self._new_trees and len(self._trees_in_use) < self._most_trees:
            tree = heapq.heappop(self._new_trees)[2]
            for kind, place, number in self._for_new_tree.pop(tree, ()):
                if self._is_open(number):
                    tree.is_admitted = True
                    self.add(kind, place, number, tree)
        for kind, waiting in self._waiting.items():
            while waiting and self.running[kind] + agents_ahead * (kind == "agent") < self._capacity[kind]:
                if self._is_open(number := heapq.heappop(waiting)[1]):
                    self.running[kind] += 1
                    yield number
