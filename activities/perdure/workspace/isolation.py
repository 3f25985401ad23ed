"""The worktree of one `isolation: 'worktree'` call: created at the run's base, and saved to branches afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass

from perdure.common.threads import in_thread
from perdure.model.calls import Branch, CallFailed
from perdure.model.entries import TreeOpened, TreeSaved
from perdure.model.plan import branch_name
from perdure.store.record import CallRecord
from perdure.workspace.git.repository import GitError
from perdure.workspace.git.trees import Notes, Tree
from perdure.workspace.run_workspace import RunWorkspace, failing_as

_FETCH = ("-c", "protocol.version=2", "-c", "protocol.file.allow=always", "fetch", "--quiet", "--no-tags")


@dataclass(frozen=True)
class Saved:
    branches: tuple[Branch, ...] = ()
    warnings: tuple[str, ...] = ()


async def open_isolated(workspace: RunWorkspace, record: CallRecord) -> Tree:
    if (opened := record.latest(TreeOpened)) is None:
        record.add(opened := TreeOpened(f"isolated-{record.lease.call.run_key}-{record.lease.call.number}"))
        await record.flush()
    if not (tree := workspace.tree(opened.name)).exists:
        saved = record.latest(TreeSaved)
        with failing_as("worktree_failed"):
            await in_thread(_make, workspace, tree, saved.head if saved else workspace.base_commit)
    return tree


async def save_isolated(workspace: RunWorkspace, opened: TreeOpened, record: CallRecord) -> Saved:
    """Saves the call's work to branches. It needs only the transcript, and is safe to repeat."""
    warnings: tuple[str, ...] = ()
    try:
        if (tree := workspace.tree(opened.name)).exists:
            warnings = await _save(workspace, tree, record)
    except (GitError, OSError, CallFailed) as error:
        warnings = (f"A worktree's changes could not be committed, and are still in {workspace.trees_folder}: {error}",)
    saved = record.latest(TreeSaved)
    return Saved(saved.branches if saved else (), warnings)


def _make(workspace: RunWorkspace, tree: Tree, commit: str) -> None:
    workspace.make(tree, commit, commit)
    tree.start_branch()
    tree.write_notes(Notes(workspace.base_commit))


async def _save(workspace: RunWorkspace, tree: Tree, record: CallRecord) -> tuple[str, ...]:
    number, run_id = record.lease.call.number, workspace.plan.run_id
    earlier = record.latest(TreeSaved)
    head, made, is_whole = await in_thread(
        publish_work, tree, f"{run_id}-call-{number}", earlier.head if earlier else None
    )
    side_branches = [branch for branch in earlier.branches if branch.commit != earlier.head] if earlier else []
    record.add(TreeSaved(head, tuple({branch.name: branch for branch in (*side_branches, *made)}.values())))
    await record.flush()
    if not is_whole:
        tree.forget()
        return (f"Call {number} left a git repository of its own in its worktree, which is kept: {tree.path}",)
    await in_thread(workspace.release, tree)
    return ()


def publish_work(tree: Tree, name: str, earlier_head: str | None) -> tuple[str, Sequence[Branch], bool]:
    """Commits uncommitted work, and fetches it and the agent's own branches into the checkout.

    Returns the head commit, the branches, and whether every file was saved.
    """
    tree.disarm()
    base, (content, is_whole) = tree.notes.base, tree.snapshot()
    head = tree.agents_git("rev-parse", "--verify", "--quiet", "HEAD", ok=(0, 1)) or base
    if content != tree.agents_git("rev-parse", f"{head}^{{tree}}"):
        head = tree.agents_git("commit-tree", content, "-p", head, stdin=f"The work of {name}\n")

    known = tree.commits_at_start | {base}
    branches = [Branch(branch_name(name), head)] if head not in known or head == earlier_head != base else []
    unmerged = tree.agents_git(
        "for-each-ref", "--format=%(objectname) %(refname:lstrip=2)", "--no-merged", head, "refs/heads"
    )
    for commit, _, own_name in (line.partition(" ") for line in unmerged.splitlines()):
        if commit not in known:
            branches.append(Branch(branch_name(f"{name}-{own_name}"), commit))
    if branches:
        refspecs = [f"+{branch.commit}:refs/heads/{branch.name}" for branch in branches]
        tree.origin.git(*_FETCH, "--no-write-fetch-head", "--no-recurse-submodules", str(tree.path), *refspecs)
    return head, branches, is_whole
