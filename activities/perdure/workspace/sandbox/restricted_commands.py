"""Applies a project's restrictions to the commands of agents."""

import asyncio
import os
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from perdure.common.threads import in_thread
from perdure.workspace.git.repository import GitError, Repository
from perdure.workspace.git.trees import Tree
from perdure.workspace.sandbox.bounds import CAN_REMAP, Bounds, Rule
from perdure.workspace.sandbox.covered_paths import Covered, Search
from perdure.workspace.sandbox.creation_guard import CreationGuard
from perdure.workspace.sandbox.stand_ins import Index, StandIns

# A search that takes longer than this is not repeated for each command, but gets this share of the time.
_QUICK_SECONDS, _SHARE = 0.03, 0.05
_REFRESH = ("update-index", "-q", "--ignore-submodules", "--unmerged", "--refresh", "--force-write-index")

Run = Callable[[Sequence[str]], Awaitable[object]]


@dataclass(frozen=True)
class Place:
    """The workspace or a worktree."""

    bounds: Bounds
    folders: Sequence[Path]
    """The project's folder as agents see it, followed by the others in which they work."""
    repository: Repository | None
    tree: Tree | None
    scratch: Path
    """A folder that agents cannot reach."""


class Covers:
    """The rules that cover the restricted paths in one place. The agents that work there share it."""

    def __init__(self, place: Place, warn: Callable[[str], None]) -> None:
        self.place, self.warn = place, warn
        self._updating = asyncio.Lock()
        self._due = 0.0
        self._covered: list[Covered] | None = None
        self._hidden: list[Covered] = []
        self.stand_ins = StandIns([], None, None, place.scratch)

    async def update(self, run: Run) -> None:
        """`run` runs a command within the bounds, with nothing covered."""
        async with self._updating:
            if not await in_thread(self._update) or not self.stand_ins.doubtful:
                return
            if writable := [index for index in self.stand_ins.doubtful if self._can_write(index)]:
                await asyncio.sleep(
                    max(0, min(1, max(each.stamp[0] for each in writable) // 10**9 + 1.02 - time.time()))
                )
                for index in writable:
                    await run(["git", "-C", str(index.root), *_REFRESH])
                await in_thread(self._hide)
            await in_thread(self._show_settled_indexes)

    def rules(self) -> Iterator[Rule]:
        """Yields the rules that narrow the bounds. bubblewrap would create a path that has since been deleted."""
        for each in self._covered or ():
            if os.path.exists(each.on_host) and not os.path.islink(each.on_host):
                if not each.pattern.hides:
                    yield Rule(each.path, "read", each.on_host, is_pinned=each.is_pinned)
                elif each.path in self.stand_ins.rules:
                    yield self.stand_ins.rules[each.path]

    def is_hidden(self, path: Path) -> bool:
        return path in self.stand_ins.rules

    def warn_of_new_files(self) -> None:
        """Names what has appeared under an Edit rule, if looking is cheap."""
        patterns = self.place.bounds.restrictions.patterns
        if self._due or not any(each.rule and not each.hides for each in patterns):
            return
        known, search = {each.path for each in self._covered or ()}, self._search()
        for each in search.covered if not search.is_cut else ():
            if each.path not in known and each.pattern.rule and not each.pattern.hides:
                self.warn(f"A path that {each.pattern.rule} covers appeared while an agent's command ran. Check it.")

    def _search(self) -> Search:
        return Search(self.place.bounds, self.place.bounds.restrictions, self.place.folders)

    def _update(self) -> bool:
        """Returns whether the stand-ins are new."""
        if time.monotonic() >= self._due:
            began, search = time.thread_time(), self._search()
            self._covered, took = search.covered, time.thread_time() - began
            self._due = 0 if took < _QUICK_SECONDS else time.monotonic() + took / _SHARE
            for warning in search.warnings:
                self.warn(warning)
        hidden = [each for each in self._covered or () if each.pattern.hides]
        if hidden == self._hidden and self.stand_ins.is_current:
            return False
        self._hidden = hidden
        self._hide()
        return True

    def _hide(self) -> None:
        place = self.place
        try:
            self.stand_ins = StandIns(self._hidden, place.tree, place.repository, place.scratch)
        except GitError as error:  # the command does not run, and the next one tries again
            self._hidden = []
            raise OSError(f"The paths that the settings deny cannot be hidden: {error}") from None

    def _can_write(self, index: Index) -> bool:
        seen = index.root if self.place.tree else index.file
        return self.place.bounds.rule_for(seen).access == "write"

    def _show_settled_indexes(self) -> None:
        tree = self.place.tree
        for index in self.stand_ins.doubtful if CAN_REMAP else ():
            if not self._can_write(index):
                is_inside = tree and index.file.is_relative_to(tree.path)
                seen = self.place.folders[0] / index.file.relative_to(tree.path) if tree and is_inside else index.file
                self.stand_ins.own_rules.append(Rule(seen, "read", self.stand_ins.settled_copy(index)))


class RestrictedCommands:
    """What one agent's shell does around each command, beyond what a script's own does."""

    def __init__(self, covers: Covers, environment: Mapping[str, str]) -> None:
        self._covers, self._place, self._environment = covers, covers.place, environment
        self._ended: deque[CreationGuard] = deque()

    @cached_property
    def _reasons(self) -> dict[Path, str]:
        return dict(self._not_to_create())

    @contextmanager
    def around(self, bounds: Bounds, argv: Sequence[str]) -> Iterator[tuple[Bounds, Sequence[str]]]:
        rules, stand_ins = {rule.path: rule for rule in bounds.rules}, self._covers.stand_ins
        for cover in sorted(self._covers.rules(), key=lambda rule: -len(rule.path.parts)):
            hides = self._covers.is_hidden(cover.path)
            for path in [path for path in rules if path.parts[: len(cover.path.parts)] == cover.path.parts]:
                if hides:
                    del rules[path]
                elif rules[path].access == "write":
                    rules[path] = replace(rules[path], access="scratch" if rules[path].layer else "read")
            if hides or (cover.path not in rules and bounds.rule_for(cover.path).access == "write"):
                rules[cover.path] = cover
        narrowed = bounds.with_rules([*rules.values(), *stand_ins.own_rules])
        guard = CreationGuard(narrowed, self._reasons, self._place.scratch, is_shared=self._place.tree is None)
        try:
            yield narrowed.with_rules([*narrowed.rules, *guard.rules]), [*self._setting(stand_ins.settings), *argv]
        finally:
            self._ended.append(guard)

    def sweep(self) -> list[str]:
        notes = []
        while self._ended:
            with suppress(IndexError):  # a background command has ended at the same moment
                notes += self._ended.popleft().sweep()
        for note in notes if self._place.tree is None else ():
            self._covers.warn(note)
        if self._place.bounds.rule_for(self._place.bounds.cwd).access == "write":
            self._covers.warn_of_new_files()
        return notes

    def _not_to_create(self) -> Iterator[tuple[Path, str]]:
        """Yields paths with reasons. An Edit rule counts only in a worktree, where no file can be the user's."""
        place = self._place
        for pattern in place.bounds.restrictions.patterns:
            if (path := pattern.plain_path) and (not pattern.rule or (place.tree and not pattern.hides)):
                if place.tree and path.is_relative_to(root := place.tree.origin.root):
                    path = place.folders[0] / path.relative_to(root)
                if place.bounds.restrictions.covering(path, is_folder=True):
                    yield path, pattern.reason

    def _setting(self, settings: Mapping[str, str]) -> list[str]:
        """Returns the start of a command line that gives git further settings."""
        count = self._environment.get("GIT_CONFIG_COUNT", "")
        first = int(count) if count.isdecimal() else 0
        given = [f"GIT_CONFIG_COUNT={first + len(settings)}"]
        for index, (key, value) in enumerate(settings.items(), first):
            given += [f"GIT_CONFIG_KEY_{index}={key}", f"GIT_CONFIG_VALUE_{index}={value}"]
        return ["/usr/bin/env", *given] if settings else []
