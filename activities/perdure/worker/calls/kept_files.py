"""Ties a call's transcript to the files of a `--repo` run, which can be lost with a disk and built again.

A `FilesKept` entry says that all that the call did before it is in the store. What it has done since is only in the
files of that entry's epoch.
"""

from pathlib import Path

from perdure.common.threads import in_thread
from perdure.model.calls import AgentTask, Call, CallHeld, ExecTask, Hold
from perdure.model.entries import (
    CommandStarted,
    Entry,
    FilesKept,
    MergeLanding,
    MergeVerdict,
    Restarted,
    TreeOpened,
    last_index_of,
    may_have_written,
)
from perdure.store.record import CallRecord
from perdure.worker.context import RunContext
from perdure.workspace.git.clones import Clone
from perdure.workspace.keeper import CHECKOUT


async def begin_on_files(call: Call, record: CallRecord, run: RunContext) -> None:
    """Raises CallHeld, after which the call starts again, if work that its transcript holds has been lost."""
    workspace, task = run.plan.options.workspace, call.task
    if (epoch := Clone(Path(workspace)).epoch()) is None:
        return
    if (kept := record.latest(FilesKept)) and kept.epoch == epoch:
        return
    if kept and _has_unkept_work(record.entries) and not await _has_landed(record, run):
        started = record.latest(CommandStarted)
        record.add(Restarted(writes=True))
        options = run.plan.options
        if started and (options.network or options.allow_host or options.permissions == "full-access"):
            record.add(started)  # it may have had effects elsewhere, so it is repeated only if it is repeatable
        message = f"Call {call.id.number} starts again, because its changes were lost with a worker's disk."
        raise CallHeld(Hold("files_lost", message, call.controls.version))
    is_in_checkout = (isinstance(task, AgentTask) and not task.isolated) or isinstance(task, ExecTask)
    record.add(FilesKept(epoch, workspace, call.tree.name if call.tree else CHECKOUT if is_in_checkout else None))


async def keep_files(record: CallRecord, run: RunContext, *, has_ended: bool) -> list[str]:
    """Keeps what the call has changed. Returns warnings. Raises LeaseLost."""
    kept = record.latest(FilesKept)
    if not (
        kept and _has_unkept_work(record.entries) and kept.epoch == Clone(Path(run.plan.options.workspace)).epoch()
    ):
        return []
    if record.latest(TreeOpened) and not has_ended:  # an isolated agent's work gets its refs only at its end
        return []
    warnings = await run.keeper.keep(kept.epoch, [kept.place] if kept.place else [])
    record.add(FilesKept(kept.epoch, kept.workspace, kept.place))
    return warnings


def _has_unkept_work(entries: list[Entry]) -> bool:
    since = entries[last_index_of(FilesKept, entries) :]
    # A merge that has landed still has to release its worktree.
    return may_have_written(since) or any(isinstance(entry, MergeLanding | MergeVerdict) for entry in entries)


async def _has_landed(record: CallRecord, run: RunContext) -> bool:
    """Whether the call moved the branch, and another call's work was kept after that."""
    commit = (landing := record.latest(MergeLanding)) and landing.value.get("commit")
    return bool(commit) and not await in_thread(run.worktrees.branch.lacking, [str(commit)])
