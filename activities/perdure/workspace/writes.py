"""Finds out whether a call's commands changed files, so that a resume can go on reusing the calls after it.

Whatever cannot be known counts as a change, because a wrong "no" would make a resume reuse a stale result.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from perdure.model.entries import CommandStarted, Entry, HooksStarted, ToolStarted, may_have_written
from perdure.store.record import CallRecord
from perdure.workspace.sandbox.bounds import Bounds
from perdure.workspace.sandbox.fingerprints import Fingerprint, Reach, fingerprint, is_sealed, reach_of
from perdure.workspace.sandbox.shell import BeforeCommand


class Writes:
    """Watches the calls of one run on one worker."""

    def __init__(self) -> None:
        self._watches: WeakKeyDictionary[CallRecord, _Watch] = WeakKeyDictionary()
        self._written: set[str | None] = set()
        """The places in which a call has written. Nothing more is reused there, so they are not looked at again."""
        self._looking = asyncio.Lock()
        self._latest: tuple[float, Reach, Fingerprint | None] | None = None

    def watch(self, record: CallRecord, tree: str | None) -> BeforeCommand | None:
        """Returns what the call's shell must await before each command. `tree` is None for the workspace."""
        if may_have_written(record.own_entries):  # before a crash or a pause, which no fingerprint outlives
            return None
        self._watches[record] = watch = _Watch(tree)

        first = asyncio.Lock()  # hooks start together, and none may run while another is taking the fingerprint

        async def before_command(bounds: Bounds, rehearse: Callable[[], Awaitable[object]]) -> None:
            async with first:
                await begin(bounds, rehearse)

        async def begin(bounds: Bounds, rehearse: Callable[[], Awaitable[object]]) -> None:
            if watch.has_begun or not may_have_written(record.own_entries):  # a search, or a worktree's setup
                return
            watch.has_begun = True
            if is_sealed(bounds) and self._is_worth_a_look(record, tree):
                await rehearse()  # the sandbox makes its mount points at its first command
                reach = await asyncio.to_thread(reach_of, bounds)
                if found := await self._look(reach):
                    watch.before = reach, found.digest
                    await asyncio.sleep(found.tick)

        return before_command

    async def has_written(self, record: CallRecord) -> bool:
        """Whether the call may have changed files. Ask once all of its commands have ended."""
        watch = self._watches.pop(record, None)
        if not may_have_written(record.own_entries):
            return False
        if watch is None:
            return True
        if watch.before and self._is_worth_a_look(record, watch.tree):
            reach, digest = watch.before
            if (found := await self._look(reach)) and found.digest == digest:
                return False
        self._written.add(watch.tree)
        return True

    def _is_worth_a_look(self, record: CallRecord, tree: str | None) -> bool:
        return tree not in self._written and not may_have_written(_without_commands(record.own_entries))

    async def _look(self, reach: Reach) -> Fingerprint | None:
        """Takes one fingerprint at a time. Calls that are waiting together share the next one."""
        asked = time.monotonic()
        async with self._looking:
            if not (self._latest and self._latest[0] > asked and self._latest[1] == reach):
                self._latest = time.monotonic(), reach, await asyncio.to_thread(fingerprint, reach)
            return self._latest[2]


@dataclass
class _Watch:
    tree: str | None
    has_begun: bool = False
    before: tuple[Reach, bytes] | None = None


def _without_commands(entries: Sequence[Entry]) -> list[Entry]:
    return [
        entry
        for entry in entries
        if not isinstance(entry, CommandStarted | HooksStarted)
        and not (isinstance(entry, ToolStarted) and entry.name == "Bash")
    ]
