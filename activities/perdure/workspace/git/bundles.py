"""Saves the work in a checkout as a git bundle that needs only the base commit, and restores it."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from perdure.workspace.git.repository import GitError, Repository
from perdure.workspace.git.snapshots import FilterGuard, Snapshot, entries_of, scratch_git, snapshot_of

_STATE, _UNCOMMITTED, _STRAYS = "refs/perdure/state", "refs/perdure/uncommitted", "refs/perdure/strays"
_STASH = "refs/stash"


def snapshot_of_checkout(repository: Repository, guard: FilterGuard, filter_settings: Mapping[str, str]) -> Snapshot:
    """Stores the checkout's files. The settings must run its filters in the sandbox."""
    if (head := repository.commit_of("HEAD")) is None:
        raise GitError("Its HEAD is no commit.")
    with scratch_git(repository, repository.root) as plain:
        git = replace(plain, settings={**plain.settings, **filter_settings})
        git("read-tree", head)
        return snapshot_of(git, git.git_dir / "snapshot", guard, entries_of(repository.git), {})


def record_work(repository: Repository, content: str, fetched: Collection[str]) -> None:
    """Gives refs to all of the checkout's work. `content` is the git tree of its files.

    `fetched` holds the remote refs' targets.
    """
    head = repository.git("rev-parse", "HEAD")
    for stale in (_STATE, _UNCOMMITTED):
        repository.delete_ref(stale)
    if content != repository.git("rev-parse", f"{head}^{{tree}}"):
        repository.set_ref(_UNCOMMITTED, repository.commit(content, [head], "Uncommitted work\n"))

    # The checkout begins detached, so it is easy to leave a commit on no branch.
    named = [head, *fetched, *_refs(repository).values()]
    strays = [line.split() for line in _listed(repository, "rev-list", "--parents", "--reflog", new=(), old=named)]
    for tip in {commit for commit, *_ in strays} - {parent for _, *parents in strays for parent in parents}:
        repository.set_ref(f"{_STRAYS}/{tip}", tip)

    # A bundle cannot hold a ref that points at or below the base, or the stash's log. This commit lists both.
    stashes = repository.git("rev-list", "--walk-reflogs", _STASH).split() if repository.commit_of(_STASH) else []
    refs = _refs(repository).items()
    lines = [f"{target} {ref}" for ref, target in refs if target not in fetched or not ref.startswith("refs/tags/")]
    lines += (f"{commit} {_STASH}" for commit in reversed(stashes))
    branch = repository.git("symbolic-ref", "--quiet", "HEAD", ok=(0, 1)) or "HEAD"
    repository.set_ref(_STATE, repository.commit(content, [head], "\n".join([branch, "", *lines, ""])))


def write_bundle(repository: Repository, bundle: Path, base: str, fetched: Collection[str]) -> None:
    """Writes the work that `record_work` has found to a bundle, or removes the bundle if there is none."""
    check_own_objects(repository)
    changed = [ref for ref, target in _refs(repository).items() if target not in fetched and ref != _STATE]
    if _listed(repository, "rev-list", "--max-count=1", new=[f"{_STATE}^", *changed], old=fetched):
        _listed(repository, "bundle", "create", "--quiet", str(bundle), new=[_STATE, *changed], old=[base])
    else:
        bundle.unlink(missing_ok=True)


def check_own_objects(repository: Repository) -> None:
    """Raises GitError if an agent has led git to other objects, which the worker could read and the agent could not."""
    objects = repository.common_dir / "objects"
    for parent, folders, files in os.walk(objects):
        for path in (Path(parent, name) for name in (*folders, *files)):
            if path.name == "alternates" or path.is_symlink():
                raise GitError(f"{path} leads to objects outside the checkout.")


def restore_bundle(repository: Repository, bundle: Path) -> tuple[str, str] | None:
    repository.git("fetch", "--quiet", str(bundle), "+refs/*:refs/*")
    return restore_state(repository, "refs/")


def restore_state(repository: Repository, prefix: str = _STASH) -> tuple[str, str] | None:
    """Restores the refs with this prefix that the recorded state lists.

    Returns a commit of the saved files, whose parent was HEAD, and HEAD's branch. Returns None if there is no state.
    """
    if not repository.commit_of(_STATE):
        return None
    branch, _, refs = repository.git("log", "--no-show-signature", "-1", "--format=%B", _STATE).partition("\n\n")
    for target, ref in (line.split(" ") for line in refs.split("\n") if line):
        # A branch that the run did not change may be gone from the remote.
        if ref.startswith(prefix) and repository.commit_of(target):
            repository.git("update-ref", "--create-reflog", ref, target)
    return _STATE, branch


def _listed(repository: Repository, *arguments: str, new: Collection[str], old: Collection[str]) -> list[str]:
    revisions = "".join(f"{each}\n" for each in (*new, *(f"^{each}" for each in old)))
    return repository.git(*arguments, "--stdin", stdin=revisions).splitlines()


def _refs(repository: Repository) -> dict[str, str]:
    found = repository.git(
        "for-each-ref", "--format=%(refname) %(objectname)", "refs/heads", "refs/tags", "refs/perdure"
    )
    return {ref: target for ref, _, target in (line.partition(" ") for line in found.split("\n") if line)}
