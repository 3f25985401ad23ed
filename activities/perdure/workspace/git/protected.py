"""Keeps changes to settings files and hook scripts from leaving a worktree, however they were made."""

from collections.abc import Collection
from dataclasses import replace

from perdure.workspace.git.repository import Git
from perdure.workspace.git.snapshots import Snapshot
from perdure.workspace.git.trees import Tree

REASON = "is a settings file or a hook script, which a run may change only with --project-settings none"


def refused_in_commit(tree: Tree, commit: str) -> dict[str, str]:
    """Returns the protected paths that an agent's commit changes from the user's commits on which it builds."""
    if not tree.protected:
        return {}
    return dict.fromkeys(
        _changed(tree, tree.agents_git, commit, _foundations(tree, commit) or [tree.notes.base]), REASON
    )


def refused_in_files(tree: Tree, snapshot: Snapshot) -> dict[str, str]:
    """Returns the protected paths that a snapshot changes, except to a version from later commits that were merged."""
    base = tree.notes.base
    if not _changed(tree, tree.own_git, snapshot.content, [base]):
        return {}
    later = [each for each in _foundations(tree, "HEAD") if not tree.origin.is_ancestor(each, base)]
    return dict.fromkeys(_changed(tree, tree.own_git, snapshot.content, [base, *later]), REASON)


def with_protected_of(tree: Tree, snapshot: Snapshot, commit: str) -> Snapshot:
    """Returns the snapshot with the protected files as a commit has them."""
    if not (paths := _changed(tree, tree.own_git, snapshot.content, [commit])):
        return snapshot
    git = tree.own_git.with_index(tree.folder / "protected")
    git("read-tree", snapshot.content)
    git("update-index", "--force-remove", "--", *paths)
    entries = git("--literal-pathspecs", "ls-tree", "-rz", commit, "--", *paths)
    git("update-index", "-z", "--replace", "--index-info", stdin=entries)
    return replace(snapshot, content=git("write-tree", "--missing-ok"))


def _foundations(tree: Tree, commit: str) -> list[str]:
    """Returns the latest commits in the history of `commit` that the checkout had when the worktree was made."""
    known = "".join(f"^{each}\n" for each in {tree.notes.base, *tree.refs_at_start.values()})
    git = tree.agents_git
    if not (commit := git("--no-replace-objects", "rev-parse", "--verify", "--quiet", commit, ok=(0, 1))):
        return []
    listed = git("--no-replace-objects", "rev-list", "--ignore-missing", "--boundary", commit, "--stdin", stdin=known)
    edges = [line[1:] for line in listed.split() if line.startswith("-")] if listed else [commit]
    return tree.origin.git("merge-base", "--independent", *edges).split() if edges else []


def _changed(tree: Tree, git: Git, content: str, commits: Collection[str]) -> list[str]:
    """Returns the protected paths in which `content` differs from every one of the commits."""
    if not tree.protected:
        return []
    options = "--no-replace-objects", "diff-tree", "-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none"
    changed = set.intersection(*(set(git(*options, each, content).split("\0")) for each in commits))
    # A link in the place of a folder counts too, and so does another case, which macOS takes for the same name.
    protected = [f"{name.casefold()}/" for name in tree.protected]
    spelt = {f"{path.casefold()}/": path for path in changed if path}
    return sorted(
        path for key, path in spelt.items() if any(each.startswith(key) or key.startswith(each) for each in protected)
    )
