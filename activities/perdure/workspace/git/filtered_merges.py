"""Merges filtered files in their working form. In the stored form, conflict markers would damage them."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

from perdure.workspace.git.filters import filters_of
from perdure.workspace.git.merging import Merged
from perdure.workspace.git.repository import Git
from perdure.workspace.git.trees import Tree

_BASE, _BRANCH, _WORK = 1, 2, 3
_MOST_CONFLICTS = 127  # `git merge-file` exits with their number


def with_filtered_files_merged(merged: Merged, tree: Tree) -> Merged:
    """Merges again each filtered file that both sides changed. A binary one is left as the branch has it."""
    if not (merged.conflicts and tree.state.filters):
        return merged
    with tempfile.TemporaryDirectory(dir=tree.folder) as scratch, tree.converting() as converting:
        git, resolved = converting.with_index(Path(scratch, "index")), set()
        git("read-tree", merged.content)
        for path, name in filters_of(git, merged.conflicts).items():
            sides = merged.sides[path]
            is_file = all(mode.startswith("100") for mode, _ in sides.values())
            if name not in tree.state.filters or not is_file or not {_BRANCH, _WORK} <= sides.keys():
                continue
            blobs = {stage: blob for stage, (_, blob) in sides.items()}
            blob, is_clean = _merge_file(git, path, blobs, Path(scratch))
            mode = git("ls-files", "--stage", "--", f":(literal){path}").partition(" ")[0] or sides[_BRANCH][0]
            git("update-index", "--add", "--cacheinfo", mode, blob, path)
            resolved |= {path} if is_clean else set()
        content = git("write-tree", "--missing-ok")
    tree.save_lfs_objects()
    return replace(merged, content=content, conflicts=tuple(path for path in merged.conflicts if path not in resolved))


def _merge_file(git: Git, path: str, blobs: dict[int, str], scratch: Path) -> tuple[str, bool]:
    """Returns the merged blob, and whether it is free of conflicts."""
    files = {stage: scratch / str(stage) for stage in (_BRANCH, _BASE, _WORK)}
    for stage, file in files.items():
        text = git("cat-file", "--filters", f"--path={path}", blobs[stage], exact=True) if stage in blobs else ""
        file.write_bytes(os.fsencode(text))
    if any(b"\0" in file.read_bytes() for file in files.values()):
        return blobs[_BRANCH], False
    labels = ("-L", "branch", "-L", "base", "-L", "worktree")
    text = git("merge-file", "-p", *labels, *map(str, files.values()), ok=tuple(range(_MOST_CONFLICTS + 1)), exact=True)
    return git("hash-object", "-w", f"--path={path}", "--stdin", stdin=text), "<<<<<<< branch" not in text
