"""Temporary refs that stop `git gc` in the checkout from deleting the commits that a worktree still needs."""

from collections.abc import Collection
from contextlib import suppress

from perdure.common.values import digest
from perdure.workspace.git.repository import GitError
from perdure.workspace.git.trees import Tree


def pin(tree: Tree, purpose: str, commit: str) -> None:
    """Pins a commit, in place of the worktree's last pin with that purpose."""
    tree.origin.set_ref(f"{_refs_of(tree)}/{purpose}", commit)


def pin_all(tree: Tree, purpose: str, content: str, commits: Collection[str]) -> None:
    """Pins a git tree and several commits, with one ref."""
    pin(tree, purpose, tree.origin.commit(content, sorted(commits), "In use by a worktree\n", is_internal=True))


def unpin(tree: Tree) -> None:
    with suppress(GitError):  # a pin that stays is harmless
        if orders := tree.origin.git("for-each-ref", "--format=delete %(refname)", _refs_of(tree)):
            tree.origin.git("update-ref", "--stdin", stdin=f"{orders}\n")


def _refs_of(tree: Tree) -> str:
    return f"refs/perdure/pins/{digest(tree.folder.parts[-2:])}"
