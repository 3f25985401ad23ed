"""Describes the difference between two commits, for scripts."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from perdure.common.text import well_formed
from perdure.common.values import JsonObject
from perdure.workspace.git.repository import Git, Repository
from perdure.workspace.git.snapshots import scratch_git

_STATUSES = {"A": "added", "D": "deleted", "R": "renamed"}
DIFF = ("diff-tree", "-r", "--find-renames", "--no-ext-diff", "--no-textconv")
EACH_COMMIT = ("--stdin", "--always", "--diff-merges=first-parent", "--format=%x00%x00%H")
FILES = ("--raw", "--numstat", "-z")
_MOST_PATCH = 2 << 20


@dataclass(frozen=True)
class Changes:
    """Reads changes in an empty folder, so that no `.gitattributes` of an agent's can hide a line."""

    repository: Repository
    workspace: Path
    """Paths are given from this folder, as a script's commands take them."""

    def between(self, old: str, new: str) -> JsonObject:
        with self._git() as git:
            files = self._between(git, old, new)
            patch = git("-c", "core.quotePath=false", *DIFF, "--patch", old, new, exact=True) if files else ""
        return {"files": files, "patch": well_formed(patch[:_MOST_PATCH]), "truncated": len(patch) > _MOST_PATCH}

    def files_between(self, old: str, new: str) -> list[JsonObject]:
        with self._git() as git:
            return self._between(git, old, new)

    def of_commits(self, commits: Sequence[str]) -> dict[str, list[JsonObject]]:
        """Returns the files that each commit changes."""
        with self._git() as git:
            listed = git(*DIFF, *EACH_COMMIT, *FILES, stdin="".join(f"{commit}\n" for commit in commits))
        return {commit: files_in(part, self.shown) for commit, part in by_commit(listed)}

    @contextmanager
    def _git(self) -> Iterator[Git]:
        with (
            tempfile.TemporaryDirectory(prefix="perdure-diff-") as folder,
            scratch_git(self.repository, Path(folder)) as git,
        ):
            yield git

    def _between(self, git: Git, old: str, new: str) -> list[JsonObject]:
        return files_in(git(*DIFF, *FILES, old, new), self.shown)

    def shown(self, path: str) -> str:
        return well_formed(os.path.relpath(self.repository.root / path, self.workspace))


def by_commit(listed: str) -> Iterator[tuple[str, str]]:
    """Splits the output for `EACH_COMMIT` and `FILES` into each commit's id and its part."""
    parts = re.split(r"\0\0([0-9a-f]{40,64})\0\n?", listed)[1:]
    return zip(parts[::2], parts[1::2], strict=True)


def files_in(listed: str, shown: Callable[[str], str]) -> list[JsonObject]:
    """Parses the output for `FILES`."""
    fields = iter(listed.split("\0"))
    files: dict[str, JsonObject] = {}
    for field in filter(None, fields):
        if field.startswith(":"):
            status = _STATUSES.get(field.split()[4][0], "modified")
            old, path = next(fields) if status == "renamed" else None, next(fields)
            files[path] = {"path": shown(path), "status": status, "from": old and shown(old)}
        else:
            added, removed, path = field.split("\t", 2)
            counts = {"added": added, "removed": removed}  # they are "-" for a binary file
            files[path or [next(fields), next(fields)][1]] |= {
                name: int(n) if n.isdigit() else None for name, n in counts.items()
            }
    return list(files.values())
