"""Converts a folder to a git tree, as `git add --all` would, and a commit to a temporary folder."""

import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from perdure.workspace.git.filters import LFS, filters_of
from perdure.workspace.git.git_dirs import make_own_git_dir
from perdure.workspace.git.repository import GITLINK, Git, Repository, is_plain

Entries = dict[str, str]
"""An index: each path's entry, in the form `TAG MODE OBJECT STAGE`. The tag `S` marks one outside a sparse checkout."""

_MOST_NAMED = 10
_NOT_SPARSE = {"core.sparseCheckout": "false"}


@dataclass(frozen=True)
class Snapshot:
    content: str
    """A git tree."""
    left_out: Mapping[str, str]
    """The paths whose changes the tree cannot hold, each with the reason."""

    @property
    def omissions(self) -> str:
        named = [f"{path} {reason}" for path, reason in sorted(self.left_out.items())]
        more = [f"and {len(named) - _MOST_NAMED} more"] if len(named) > _MOST_NAMED else []
        return "; ".join([*named[:_MOST_NAMED], *more])


@dataclass(frozen=True)
class FilterGuard:
    """Finds the paths that would be stored as plain text, although the user has a filter for them."""

    known: Collection[str]
    working: Collection[str]

    def refusals(self, before: Git, now: Git, paths: Collection[str]) -> dict[str, str]:
        """`before` must use the index that the files were checked out with."""
        if not self.known:
            return {}
        before = replace(before, settings=_NOT_SPARSE)  # git ignores the attributes outside a sparse checkout
        had, has = filters_of(before, paths, "--cached"), filters_of(now, paths)
        lost = {path: name for path, name in had.items() if name in self.known and name not in (LFS, has.get(path))}
        unusable = {path: name for path, name in has.items() if name in self.known and name not in self.working}
        return {path: f"would lose its filter {name}" for path, name in lost.items()} | {
            path: f"needs the filter {name}, which cannot be used here" for path, name in unusable.items()
        }


def entries_of(git: Callable[..., str]) -> Entries:
    rows = (row.partition("\t") for row in git("ls-files", "-t", "--stage", "-z").split("\0") if row)
    return {path: entry for entry, _, path in rows}


def snapshot_of(
    before: Git, index: Path, guard: FilterGuard, staged: Entries | None, submodules: Mapping[str, str | None]
) -> Snapshot:
    """Stores the files, and leaves their index at `index`. The index of `before`, from their checkout, is unchanged.

    `staged` is the agents' index, if they have changed it. `submodules` holds those that are filled, with the new
    commit of any that has moved.
    """
    assert before.index is not None, "agents could reach any other index"
    shutil.copy2(before.index, index)  # git compares the index's own time with those of the files
    git, folder = before.with_index(index), before.files

    def listed(*options: str) -> set[str]:
        return set(git("ls-files", "-z", *options).split("\0")) - {""}

    def update(*options: str, rows: Collection[str]) -> None:
        if rows:
            git("update-index", "-z", *options, stdin="".join(f"{row}\0" for row in sorted(rows)))

    def holds_file(name: str) -> bool:
        return ((path := folder / name).is_file() or path.is_symlink()) and is_plain(path.parent)

    tracked = entries_of(git)
    staged = tracked if staged is None else staged
    restaged = {path for path, entry in staged.items() if entry[1:] != tracked.get(path, "")[1:]}
    links = {path: entry.split()[2] for path, entry in staged.items() if entry.startswith(GITLINK, 2)}
    links = {path: commit for path, commit in links.items() if (folder / path).is_dir() and is_plain(folder / path)}

    # `git add` would run git inside any repository that an agent had nested here.
    touched = listed("--modified", "--deleted") - links.keys()
    if unstaged := tracked.keys() - staged.keys():
        unstaged = {path for path in unstaged if not holds_file(path)} | unstaged & listed("-ci", "--exclude-standard")
    gone = unstaged | {path for path in touched if not holds_file(path)}
    update("--force-remove", "--stdin", rows=gone)
    new_links = {path: submodules.get(path) or commit for path, commit in links.items()}
    new_links = {path: commit for path, commit in new_links.items() if commit not in tracked.get(path, "")}
    update("--replace", "--index-info", rows=[f"{GITLINK} {commit}\t{path}" for path, commit in new_links.items()])

    changed = (touched - gone) | set(filter(holds_file, restaged)) | listed("--others", "--exclude-standard")
    left_out = {path.rstrip("/"): "is a git repository of its own" for path in changed if path.endswith("/")}
    for path in links.keys() - submodules.keys():
        if os.path.lexists(folder / path / ".git"):
            left_out[path] = "is a git repository of its own"
        elif any((folder / path).iterdir()):
            left_out[path] = "has files in it, but is a submodule that is not checked out"
    for path in restaged - changed - links.keys():
        # Files that are written in a mounted folder, such as node_modules, leave the folder itself empty.
        above = [each for each in (folder / path).parents if each.is_relative_to(folder) and each.is_dir()][:1]
        if staged[path].startswith("S") or (path not in tracked and _is_mount_point(git, above[0])):
            left_out[path] = "is staged, but is not among the worktree's own files"
    files = {path for path in changed if not path.endswith("/")}
    left_out |= guard.refusals(before, git, files)
    files -= left_out.keys()
    update("--force-remove", "--stdin", rows=(files & tracked.keys()) - touched)  # as `git add --renormalize` does
    update("--add", "--remove", "--replace", "--stdin", rows=files)
    return Snapshot(git("write-tree", *(["--missing-ok"] if git.origin.is_partial else [])), left_out)


def _is_mount_point(git: Git, folder: Path) -> bool:
    is_empty = is_plain(folder) and not any(folder.iterdir())
    return is_empty and bool(git("check-ignore", "--no-index", f"{folder}/", ok=(0, 1)))


@contextmanager
def scratch_git(repository: Repository, folder: Path) -> Iterator[Git]:
    """Yields git for `folder`, with the repository's objects and conversions, but not its index or programs."""
    with tempfile.TemporaryDirectory(prefix="perdure-git-") as scratch:
        make_own_git_dir(repository, git_dir := Path(scratch, "git"), ())
        yield Git(repository, git_dir, folder, Path(scratch, "index"), _NOT_SPARSE)


@contextmanager
def files_at(repository: Repository, commit: str) -> Iterator[Path]:
    """Yields a temporary copy of a commit. Links out of it are removed, as the worker reads it outside any sandbox."""
    with tempfile.TemporaryDirectory(prefix="perdure-config-") as name:
        root = Path(name).resolve()
        repository.fetch_missing(commit)
        with scratch_git(repository, root) as git:
            git("read-tree", "--reset", "-u", commit)
            entries = git("ls-files", "--stage", "-z").split("\0")
        links = [root / entry.partition("\t")[2] for entry in entries if entry.startswith("120000 ")]
        for link in [link for link in links if not Path(os.path.realpath(link)).is_relative_to(root)]:
            link.unlink()
        (root / ".git").touch()  # marks the project's root
        yield root
