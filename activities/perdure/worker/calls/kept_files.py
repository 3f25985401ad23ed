"""Ties a call's transcript to the files of a `--repo` run, which can be lost with a disk and built again.

A `FilesKept` entry says that all that the call did before it is in the store. What it has done since is only in the
files of that entry's epoch.
"""

from functools import partial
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

_VANISHED = Hold("files_lost", "The run's checkout has vanished, and is being built again.")


async def begin_on_files(call: Call, record: CallRecord, run: RunContext) -> None:
    """Raises CallHeld, after which the call starts again, if work that its transcript holds has been lost."""
    if hold := await restart_if_lost(record, run):
        raise CallHeld(hold)
    if (epoch := _epoch(run)) is None:
        raise CallHeld(_VANISHED)
    if (kept := record.latest(FilesKept)) is None or kept.epoch != epoch:
        task = call.task
        is_in_checkout = (isinstance(task, AgentTask) and not task.isolated) or isinstance(task, ExecTask)
        place = call.tree.name if call.tree else CHECKOUT if is_in_checkout else None
        record.add(FilesKept(epoch, run.plan.options.workspace, place))


async def restart_if_lost(record: CallRecord, run: RunContext) -> Hold | None:
    """If the files that hold the call's latest work are gone, ends its transcript and returns why it starts again."""
    kept = record.latest(FilesKept)
    if not (kept and _has_unkept_work(record.entries) and kept.epoch != _epoch(run)):
        return None
    if _epoch(run) is None:  # what has been lost shows only once the files are built again
        return _VANISHED
    if await _has_landed(record, run):
        return None
    started = record.latest(CommandStarted)
    record.add(Restarted(writes=True))
    if started:  # some of its effects may have been kept with another call's, so it must be repeatable
        record.add(started)
    return Hold(
        "files_lost", f"Call {record.lease.call.number} starts again, because its changes were lost with a disk."
    )


async def keep_files(record: CallRecord, run: RunContext, *, has_ended: bool) -> list[str]:
    """Keeps what the call has changed. Returns warnings. Raises LeaseLost."""
    kept = record.latest(FilesKept)
    if not (kept and _has_unkept_work(record.entries) and kept.epoch == _epoch(run)):
        return []
    if record.latest(TreeOpened) and not has_ended:  # an isolated agent's work gets its refs only at its end
        return []
    marker = FilesKept(kept.epoch, kept.workspace, kept.place)
    return await run.keeper.keep(kept.epoch, [kept.place] if kept.place else [], partial(record.add_with, marker))


def _epoch(run: RunContext) -> int | None:
    return Clone(Path(run.plan.options.workspace)).epoch()


def _has_unkept_work(entries: list[Entry]) -> bool:
    since = entries[last_index_of(FilesKept, entries) :]
    return may_have_written(since) or any(isinstance(entry, MergeLanding | MergeVerdict) for entry in since)


async def _has_landed(record: CallRecord, run: RunContext) -> bool:
    """Whether the call moved the branch, and another call's work was kept after that."""
    commit = (landing := record.latest(MergeLanding)) and landing.value.get("commit")
    return bool(commit) and not await in_thread(run.worktrees.branch.lacking, [str(commit)])
