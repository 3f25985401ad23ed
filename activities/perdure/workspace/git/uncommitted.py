"""Finds the edits that were made directly in a user's checkout during a span of time."""

import os
from pathlib import Path

from perdure.common.text import well_formed
from perdure.model.changes import FileChange
from perdure.workspace.git.changes import FILES
from perdure.workspace.git.patches import file_changes_in
from perdure.workspace.git.repository import Repository

_MOST_COUNTED_BYTES = 8 << 20


def edited_between(repository: Repository, began: float, ended: float) -> tuple[FileChange, ...]:
    """Returns the files that differ from HEAD and were last written in that time. Who wrote them is not known."""

    def git(*arguments: str) -> str:
        return repository.git(*arguments, settings=repository.without_filters)

    def was_written(path: str) -> bool:
        file = repository.root / path
        nearest = next(each for each in (file, *file.parents) if os.path.lexists(each))  # deleting writes the folder
        return began <= nearest.lstat().st_ctime <= ended

    plain = ("--no-ext-diff", "--no-textconv", "--no-renames", "--ignore-submodules=all")
    tracked = file_changes_in(git("diff", *plain, *FILES, "HEAD", "--"))
    new = filter(None, git("ls-files", "--others", "--exclude-standard", "-z").split("\0"))
    return (
        *(each for each in tracked if was_written(each.path)),
        *(_added(repository.root, path) for path in new if was_written(path)),
    )


def _added(root: Path, path: str) -> FileChange:
    file = root / path
    is_small = file.is_file() and not file.is_symlink() and file.stat().st_size <= _MOST_COUNTED_BYTES
    if not is_small or b"\0" in (content := file.read_bytes()):
        return FileChange(well_formed(path), "added", binary=True)
    return FileChange(well_formed(path), "added", added=len(content.splitlines()))
