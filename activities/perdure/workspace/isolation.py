"""The worktree of one `isolation: 'worktree'` call: created at the run's base, and saved to branches afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from perdure.common.threads import in_thread
from perdure.model.calls import Branch, CallFailed
from perdure.model.entries import TreeOpened, TreeSaved
from perdure.model.plan import branch_name
from perdure.store.record import CallRecord
from perdure.workspace.git.protected import refused_in_commit, refused_in_files, with_protected_of
from perdure.workspace.git.repository import GitError
from perdure.workspace.git.snapshots import Snapshot
from perdure.workspace.git.tree_work import take_snapshot, unfiltered_in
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
    elif tree.notes.is_published:
        tree.write_notes(replace(tree.notes, is_published=False))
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
    head, made, snapshot = await in_thread(
        publish_work, tree, f"{run_id}-call-{number}", earlier.head if earlier else None
    )
    side_branches = [branch for branch in earlier.branches if branch.commit != earlier.head] if earlier else []
    record.add(TreeSaved(head, tuple({branch.name: branch for branch in (*side_branches, *made)}.values())))
    await record.flush()
    if snapshot.left_out:
        tree.write_notes(replace(tree.notes, is_published=True))
        return (
            f"Call {number} made changes that no branch can hold: {snapshot.omissions}. They are kept: {tree.path}",
        )
    await in_thread(workspace.release, tree)
    return ()


def publish_work(tree: Tree, name: str, earlier_head: str | None) -> tuple[str, Sequence[Branch], Snapshot]:
    """Fetches the agent's commits and branches into the checkout, and commits its uncommitted work on top.

    Returns the head commit, the branches, and the snapshot of the files.
    """
    origin, base, snapshot, git = tree.origin, tree.notes.base, take_snapshot(tree), tree.agents_git
    known = {*tree.refs_at_start.values(), base}
    head = git("rev-parse", "--verify", "--quiet", "HEAD", ok=(0, 1)) or base
    unmerged = git("for-each-ref", "--format=%(objectname) %(refname:lstrip=2)", "--no-merged", head, "refs/heads")
    rows = (line.partition(" ") for line in unmerged.splitlines())
    sides = [Branch(branch_name(f"{name}-{own_name}"), commit) for commit, _, own_name in rows if commit not in known]
    if unfiltered := unfiltered_in(tree, [head, *(side.commit for side in sides), *(f"^{each}" for each in known)]):
        head, sides = earlier_head or base, []  # those commits would bring plain text with them
        snapshot = replace(snapshot, left_out={**snapshot.left_out, **unfiltered})
    tips = [tip for tip in (head, *(side.commit for side in sides)) if tip not in known]
    if refused := {path: why for tip in tips for path, why in refused_in_commit(tree, tip).items()}:
        head, sides = earlier_head or base, []  # the rest of the work is saved as one commit

    main = branch_name(name)
    if fetched := [*([Branch(main, head)] if head not in known else []), *sides]:
        refspecs = [f"+{branch.commit}:refs/heads/{branch.name}" for branch in fetched]
        origin.git(*_FETCH, "--no-write-fetch-head", "--no-recurse-submodules", str(tree.path), *refspecs)
    if (restored := with_protected_of(tree, snapshot, head)) != snapshot:
        refused |= refused_in_files(tree, snapshot)
    snapshot = replace(restored, left_out={**snapshot.left_out, **refused})
    if snapshot.content != origin.git("rev-parse", f"{head}^{{tree}}"):
        head = origin.commit(snapshot.content, [head], f"The work of {name}\n")
    if head in known and not head == earlier_head != base:
        return head, sides, snapshot
    origin.set_ref(f"refs/heads/{main}", head)
    return head, [Branch(main, head), *sides], snapshot
