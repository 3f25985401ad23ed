"""Decides which paths a project's `Read` and `Edit` rules cover, and which files are protected.

Patterns are matched one name at a time, so that a search for what they cover enters only folders that can hold some.
"""

import fnmatch
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from perdure.model.plan import Plan
from perdure.model.project import DenyRule

PATH_TOOLS = ("Read", "Edit")
PROTECTED = "is among the settings files and hook scripts, which agents may not change"

State = frozenset[tuple[int, int]]
"""The patterns that may still match below a folder, each with the number of its parts that have matched."""

_WILDCARD = re.compile(r"[*?\[\\]")


@dataclass(frozen=True)
class Pattern:
    anchor: tuple[str, ...]
    """The folder from which the globs start."""
    globs: tuple[str, ...] = ()
    rule: DenyRule | None = None
    """None for a protected file."""
    is_negated: bool = False
    is_for_folders: bool = False
    is_relative: bool = False

    @property
    def hides(self) -> bool:
        return self.rule is not None and self.rule.tool == "Read"

    @property
    def reason(self) -> str:
        return f"is denied by {self.rule} in {self.rule.source}" if self.rule else PROTECTED

    @property
    def is_a_name(self) -> bool:
        """Whether a match stays one when a folder above it is renamed."""
        return len(self.globs) == 2 and self.globs[0] == "**"

    @property
    def plain_path(self) -> Path | None:
        """The path that the pattern spells out, if it has no wildcard."""
        names = self.globs[self.is_a_name :]
        return None if self.is_negated or any(map(_WILDCARD.search, names)) else Path(*self.anchor, *names)


class Restrictions:
    """The patterns of one run. `alias` is a worktree's folder, and the checkout's folder for which it stands."""

    def __init__(self, patterns: Sequence[Pattern] = (), alias: tuple[Path, Path] | None = None) -> None:
        self.patterns, self._alias = patterns, alias
        self._parts = [[*map(_exactly, each.anchor), *map(_glob, each.globs)] for each in patterns]
        self._quick: dict[State, tuple[re.Pattern[str], State]] = {}

    def covering(self, path: Path, *, is_folder: bool = False) -> Pattern | None:
        """Returns the strictest pattern that covers a path or a folder above it."""
        return self.at(path, is_folder=is_folder)[0]

    def at(self, path: Path, *, is_folder: bool = True) -> tuple[Pattern | None, State]:
        if self._alias and path.is_relative_to(self._alias[0]):
            path = self._alias[1] / path.relative_to(self._alias[0])
        found, state = None, frozenset((index, 0) for index in range(len(self.patterns)))
        for depth, name in enumerate(path.parts, 1):
            here, state = self.step(state, name, is_folder or depth < len(path.parts))
            found = here if here and not (found and (found.hides or not here.hides)) else found
        return found, state

    def step(self, state: State, name: str, is_folder: bool) -> tuple[Pattern | None, State]:
        """Returns the pattern that covers an entry of a folder, and the state inside that entry."""
        if state not in self._quick:
            either = "|".join(part.pattern for index, at in state if (part := self._parts[index][at]))
            self._quick[state] = re.compile(either or "(?!)"), self._closed(self.floating(state))
        any_part, otherwise = self._quick[state]
        if not any_part.match(name):
            return None, otherwise
        moved = {(index, at + 1) for index, at in state if (part := self._parts[index][at]) and part.match(name)}
        ended = {(index, at) for index, at in moved if at == len(self._parts[index])}
        # The last match wins, but only among the rules of one file that start from the same folder.
        last: dict[object, Pattern] = {}
        for each in (self.patterns[index] for index, _ in sorted(ended)):
            if is_folder or not each.is_for_folders:
                last[each.rule and each.rule.source, each.hides, each.is_relative, each.anchor] = each
        matches = [each for each in last.values() if not each.is_negated]
        return max(matches, key=lambda each: each.hides, default=None), otherwise | self._closed(moved - ended)

    def floating(self, state: State) -> State:
        """Returns the members that are at a `**`, and so pass into every folder."""
        return frozenset((index, at) for index, at in state if self._parts[index][at] is None)

    def without_floating(self, state: State, outer: State) -> State:
        """Returns `state` without what it has only because a `**` passed into it from `outer`."""
        return state - self._closed(self.floating(outer))

    def hiding(self, state: State) -> State:
        return frozenset((index, at) for index, at in state if self.patterns[index].hides)

    def names_in(self, state: State) -> tuple[set[str], bool]:
        """Returns the names that anchors pass through next, and whether any other name could matter."""
        anchors = [self.patterns[index].anchor[at : at + 1] for index, at in state]
        return {name for each in anchors for name in each}, not all(anchors)

    def _closed(self, members: State | set[tuple[int, int]]) -> State:
        """A `**` may match no folder at all."""
        return frozenset({*members, *((index, at + 1) for index, at in members if self._parts[index][at] is None)})


def path_rules(plan: Plan) -> list[DenyRule]:
    return [rule for rule in plan.deny_rules if rule.tool in PATH_TOOLS and rule.scope]


def patterns_of(plan: Plan) -> list[Pattern]:
    patterns = [each for rule in path_rules(plan) for each in _patterns(rule, Path(plan.options.workspace))]
    return [*patterns, *(Pattern(Path(file).parts) for file in plan.protected_files)]


def _patterns(rule: DenyRule, workspace: Path) -> Iterator[Pattern]:
    text = (rule.scope or "").strip()
    is_negated, text = text.startswith("!"), text.removeprefix("!")
    base = Path(rule.base)
    is_users = Path(rule.source).parent == base
    # The workspace may lie below the folder whose settings these are, and the rule holds from both.
    folders, is_relative = {workspace} if is_users else {workspace, base}, is_negated or not re.match("/|~(/|$)", text)
    if is_relative:
        text = text.removeprefix("./")
    elif text.startswith("//"):
        folders = {Path("/")}
    elif text.startswith("~"):
        folders, text = {Path.home()}, text[1:]
    elif is_users:
        folders = {base}
    text = re.sub(r"(?<=[^/])/\*\*$", "", text)  # this covers the folder as a whole
    globs = [part for part in text.split("/") if part not in ("", ".")]
    globs = [glob for at, glob in enumerate(globs) if not (at and glob == globs[at - 1] == "**")]
    if is_relative and "/" not in text.rstrip("/") and globs not in ([], ["**"], [".."]):
        globs = ["**", *globs]
    if globs[-1:] in ([], ["**"]):
        globs = [*globs, "*"]
    for folder in sorted(folders):
        ups = len([*takewhile("..".__eq__, globs)])
        anchor, rest = Path(os.path.realpath(folder.joinpath(*globs[:ups]))), tuple(globs[ups:]) or ("*",)
        is_for_folders = text.endswith("/") and rest[-1] != "*"
        yield (pattern := Pattern(anchor.parts, rest, rule, is_negated, is_for_folders, is_relative))
        # A rule that is written through a link also holds where the link leads.
        plain = [*takewhile(lambda glob: not _WILDCARD.search(glob), rest)]
        if not is_negated and (real := Path(os.path.realpath(through := anchor.joinpath(*plain)))) != through:
            yield replace(pattern, anchor=real.parts, globs=rest[len(plain) :])


def _exactly(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?{'i' * (sys.platform == 'darwin')}:{re.escape(name)})\Z")


def _glob(glob: str) -> re.Pattern[str] | None:
    """Returns None for `**`. Case is ignored, as it is by Claude Code, and a glob also matches its own text."""
    if glob == "**":
        return None
    plain = re.sub(r"\\(.)", lambda found: f"[{found[1]}]" if found[1] in "*?[" else found[1], glob.replace("[^", "[!"))
    return re.compile(rf"(?i:{fnmatch.translate(plain)}|{re.escape(glob)}\Z)")
