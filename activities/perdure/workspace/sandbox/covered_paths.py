"""Finds the existing paths that restrictions cover. A sandbox needs them by name, and can take only so many."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from perdure.workspace.sandbox.bounds import Bounds
from perdure.workspace.sandbox.restrictions import Pattern, Restrictions, State

MOST_MOUNTS, _OF_A_BROAD_RULE = 200, 20
"""Each mount slows every command, so a rule that does not fit gets only a few, for the paths nearest the top."""
MOST_ENTRIES, MOST_ENTRIES_OUTSIDE = 300_000, 10_000
_DEPENDENCIES = ("node_modules", "site-packages")
_ONLY_FILE_TOOLS = "The file tools obey it everywhere."


@dataclass(frozen=True)
class Covered:
    path: Path
    """As the agent sees it."""
    on_host: Path
    pattern: Pattern

    @property
    def is_pinned(self) -> bool:
        """Whether renaming a folder above it would uncover it."""
        return not self.pattern.is_a_name


class Search:
    """One search for covered paths, which begins with `folders` and then looks at the rest of the machine."""

    def __init__(self, bounds: Bounds, restrictions: Restrictions, folders: Sequence[Path]) -> None:
        self._bounds, self._restrictions, self._folders = bounds, restrictions, set(folders)
        self._found: dict[Path, Covered] = {}
        self.warnings: set[str] = set()
        self.is_cut = False
        self._walk(folders, MOST_ENTRIES)
        self._walk([Path("/")], MOST_ENTRIES_OUTSIDE)
        self.covered = self._as_many_as_fit()

    def _walk(self, tops: Sequence[Path], room: int) -> None:
        pending: deque[tuple[str, State]] = deque()
        for top in tops:
            pattern, state = self._restrictions.at(top)
            pending.append((str(top), self._cover(top, pattern, state) if pattern else state))
        while pending:
            folder, state = pending.popleft()
            names, needs_listing = self._restrictions.names_in(state)
            if needs_listing and room <= 0:
                self._warn_of_unsearched(state)
            for name, is_folder, is_link in self._entries(Path(folder), names, needs_listing and room > 0):
                room -= 1
                pattern, inner = self._restrictions.step(state, name, is_folder or is_link)
                if not (pattern or (is_folder and inner)) or (path := Path(folder, name)) in self._folders:
                    continue
                if pattern:
                    inner = self._cover(path, pattern, inner)
                if name in _DEPENDENCIES:  # a rule such as **/*.pem would only break the packages
                    inner = self._restrictions.without_floating(inner, state)
                if is_folder and inner and name != ".git":
                    pending.append((str(path), inner))

    def _entries(self, folder: Path, names: set[str], is_listed: bool) -> Iterator[tuple[str, bool, bool]]:
        """Yields names, each with whether it is a folder and whether it is a link."""
        rule = self._bounds.rule_for(folder)
        if is_listed and rule.access != "hidden":
            lowest = (rule.source or rule.path).joinpath(*folder.parts[len(rule.path.parts) :])
            with suppress(OSError), os.scandir(lowest) as entries:
                for entry in entries:
                    if entry.name not in names:
                        yield entry.name, entry.is_dir(follow_symlinks=False), entry.is_symlink()
        for name in names:
            host = self._bounds.on_host(folder / name)
            yield name, not os.path.islink(host), os.path.islink(host)

    def _cover(self, path: Path, pattern: Pattern, state: State) -> State:
        """Notes a covered path, and returns what is still to be looked for inside it."""
        try:
            real = self._bounds.resolve(str(path))
        except OSError:
            return frozenset()
        host, earlier = self._bounds.on_host(real), self._found.get(real)
        if not os.path.lexists(host) or self._bounds.rule_for(real).access == "hidden":
            return frozenset()
        is_needed = pattern.hides and any(each.is_relative_to(real) for each in (self._bounds.cwd, self._bounds.temp))
        if is_needed or real.name == ".git":
            self.warnings.add(f"Commands need {real.name}, so {pattern.rule} does not bind them. {_ONLY_FILE_TOOLS}")
            return state
        if pattern.hides and real.name in (*_DEPENDENCIES, ".venv", "venv"):
            self.warnings.add(f"{pattern.rule} hides {real.name} from agents' commands too, so their tests may fail.")
        if not (earlier and earlier.pattern.hides):
            self._found[real] = Covered(real, host, pattern)
        return frozenset() if pattern.hides else self._restrictions.hiding(state)

    def _warn_of_unsearched(self, state: State) -> None:
        for pattern in (self._restrictions.patterns[index] for index, _ in state):
            if pattern.rule and not pattern.is_negated:
                self.warnings.add(
                    f"There are too many files to search for {pattern.rule}, so commands may reach some that it covers. "
                    f"{_ONLY_FILE_TOOLS} Start the rule from a narrower folder."
                )

    def _as_many_as_fit(self) -> list[Covered]:
        """Protected files go first, and then the rules with the fewest matches, so that a broad one displaces none."""
        groups: dict[Pattern, list[Covered]] = {}
        for each in self._found.values():
            groups.setdefault(each.pattern, []).append(each)
        kept: list[Covered] = []
        mounts: set[Path] = set()
        for pattern, group in sorted(groups.items(), key=lambda item: (bool(item[0].rule), len(item[1]))):
            group.sort(key=lambda each: (len(each.path.parts), each.path.parts))
            if pattern.rule and len(mounts | _mounts(group[: MOST_MOUNTS + 1])) > MOST_MOUNTS:
                self.is_cut = True
                self.warnings.add(
                    f"{pattern.rule} covers more paths than the sandbox can take, so commands may reach most of them. "
                    f"{_ONLY_FILE_TOOLS} A rule for a whole folder takes only one place."
                )
                del group[_OF_A_BROAD_RULE if len(mounts) < MOST_MOUNTS else 0 :]
            kept += group
            mounts |= _mounts(group)
        return kept


def _mounts(covered: Sequence[Covered]) -> set[Path]:
    return {path for each in covered for path in (each.path, *(each.path.parents if each.is_pinned else ()))}
