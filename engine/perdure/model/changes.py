"""The code that a run has changed, as `RunHandle.diff` returns it."""

from dataclasses import dataclass
from typing import Literal

ChangeKind = Literal["merge", "branch", "worktree", "commit", "checkout"]
FileStatus = Literal["added", "modified", "deleted", "renamed"]


@dataclass(frozen=True)
class FileChange:
    """What a change does to one file."""

    path: str
    """The path from the repository's root."""
    status: FileStatus
    old_path: str | None = None
    """The path that a renamed file had before."""
    added: int = 0
    removed: int = 0
    binary: bool = False
    """Whether git stores the file as binary, so that it has no lines to count. An encrypted file is binary."""


@dataclass(frozen=True)
class Change:
    """One piece of a run's work. A unit that was done twice has two."""

    kind: ChangeKind
    """`merge` is a commit for the run's branch, `branch` an isolated agent's work, `worktree` the kept work of an
    unmerged worktree, `commit` a result of `perdure.commit`, and `checkout` what was edited in place with `--repo`."""
    label: str
    """The unit's key, or else the label of the call that made the change."""
    unit: str | None = None
    merged: bool = False
    """Whether the change was merged into the run's branch, and has not been taken off it."""
    commit: str | None = None
    ref: str | None = None
    """The branch or ref that holds work that was not merged."""
    files: tuple[FileChange, ...] = ()
    patch: str | None = None
    """None if patches were not asked for, or if the change is unreadable."""
    truncated: bool = False
    """Whether the patch was cut. `files` is always complete."""
    note: str | None = None
    """What else a reader should know, such as that an earlier run merged it."""
    unreadable: str | None = None
    """Why the files and the patch are missing, if they could not be read."""
    unit_files: tuple[str, ...] | None = None
    """The paths that make up its unit, from the workspace, if the script has kept `files` with `perdure.about`."""
    call: int | None = None
    """The number of the run's call that made it, if it is no unit's."""

    @property
    def added(self) -> int:
        return sum(file.added for file in self.files)

    @property
    def removed(self) -> int:
        return sum(file.removed for file in self.files)


@dataclass(frozen=True)
class RunDiff:
    """A run's changes. The merges come first, in the order in which they apply."""

    changes: tuple[Change, ...] = ()
    branch: str | None = None
    """The run's branch, if any change was merged into it."""
    warnings: tuple[str, ...] = ()
    """Why changes are unreadable or may be missing, with the remedy."""
    uncommitted: tuple[FileChange, ...] = ()
    """The files of the workspace itself that differ from its HEAD, and were last written while the run was open."""
