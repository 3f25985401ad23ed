"""Temporary refs that stop `git gc` in the checkout from deleting the commits that a worktree still needs."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from perdure.common.values import digest
from perdure.workspace.git.repository import GitError, Repository
from perdure.workspace.git.trees import Tree


def pin(tree: Tree, purpose: str, commit: str) -> None:
    """Pins a commit, in place of the worktree's last pin with that purpose."""
    tree.origin.set_ref(f"{_refs_of(tree)}/{purpose}", commit)


def pin_all(tree: Tree, purpose: str, content: str, commits: Collection[str]) -> None:
    """Pins a git tree and several commits, with one ref."""
    pin(tree, purpose, tree.origin.commit(content, sorted(commits), "In use by a worktree\n", is_internal=True))


def unpin(tree: Tree) -> None:
    _delete(tree.origin, _refs_of(tree), [])


def unpin_others(repository: Repository, folder: Path, kept: Collection[Tree]) -> None:
    """Removes the pins of every worktree that was ever in a folder, apart from those that are kept."""
    _delete(repository, _refs_in(folder), [f"{_refs_of(tree)}/" for tree in kept])


def _delete(repository: Repository, prefix: str, spared: Collection[str]) -> None:
    with suppress(GitError):  # a pin that stays is harmless
        refs = repository.git("for-each-ref", "--format=%(refname)", prefix).splitlines()
        if orders := "".join(f"delete {ref}\n" for ref in refs if not ref.startswith(tuple(spared))):
            repository.git("update-ref", "--stdin", stdin=orders)


def _refs_in(folder: Path) -> str:
    return f"refs/perdure/pins/{digest(folder.name)}"


def _refs_of(tree: Tree) -> str:
    return f"{_refs_in(tree.folder.parent)}/{digest(tree.folder.name)}"
