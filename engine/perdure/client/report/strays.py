"""Finds the files that a unit changed outside itself, and those of its own that it deleted."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from perdure.model.changes import Change, FileChange


@dataclass
class Strays:
    by_unit: dict[str, set[FileChange]] = field(default_factory=dict)
    """The units that strayed, each with the files that show it."""
    judged: int = 0
    unknown: int = 0
    """How many units have changes but no known files, so that they cannot be judged."""


def strays_in(changes: dict[str, list[Change]], workspace: str) -> Strays:
    """`changes` are those of each unit, and `workspace` is the folder that their keys start from."""
    strays = Strays()
    for key, own_changes in changes.items():
        if not (files := [file for change in own_changes for file in change.files]):
            continue
        declared = [name for change in own_changes for name in change.unit_files or ()]
        own = {posixpath.normpath(posixpath.join(workspace, name)) for name in declared or [key]}
        if not declared and not any(_holds(own, file.old_path or file.path) for file in files):
            strays.unknown += 1  # nothing shows that its key is a path
            continue
        strays.judged += 1
        if found := {file for change in own_changes for file in _outside(own, change.files)}:
            strays.by_unit[key] = found
    return strays


def _outside(own: set[str], files: Sequence[FileChange]) -> Iterator[FileChange]:
    """Adds the new names of renamed files to `own`. One that was rewritten too much for git to follow keeps its stem."""
    deleted, added = ({_stem(file) for file in files if file.status == status} for status in ("deleted", "added"))
    rewritten = {_stem(file) for file in files if _holds(own, file.path)} & deleted & added
    for file in files:
        if _stem(file) in rewritten or (file.old_path and _holds(own, file.old_path)):
            own.add(file.path)
        elif file.status in ("deleted", "renamed") or not _holds(own, file.path):
            yield file


def _holds(own: set[str], path: str) -> bool:
    parts = path.split("/")
    return "." in own or any("/".join(parts[:end]) in own for end in range(len(parts), 0, -1))


def _stem(file: FileChange) -> str:
    return posixpath.splitext(file.path)[0]
