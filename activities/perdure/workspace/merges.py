"""`perdure.merge`: lands worktrees on the run's branch, and checks those that wait together as one batch.

A merge's transcript makes it safe to repeat. `MergeLanding` names a commit before the branch moves to it, so a retry
can see that it has landed. `MergeVerdict` holds the result before the worktree is released or rebased.
"""

import asyncio
import re
from dataclasses import dataclass, field, replace

from perdure.common.threads import in_thread
from perdure.common.values import JsonObject, digest
from perdure.model.calls import Branch, CallFailed, CallHeld, Check, MergeTask, TreeSpec
from perdure.model.entries import MergeLanding, MergeStarted, MergeVerdict
from perdure.store.calls import LeaseLost, Revoked
from perdure.store.record import CallRecord, Draining
from perdure.workspace.call_context import CallContext
from perdure.workspace.git.filtered_merges import with_filtered_files_merged
from perdure.workspace.git.merging import Merged, apply_change
from perdure.workspace.git.pins import pin, pin_all
from perdure.workspace.git.protected import refused_in_files
from perdure.workspace.git.repository import GitError
from perdure.workspace.git.tree_checkout import move_to
from perdure.workspace.git.tree_work import take_snapshot
from perdure.workspace.git.trees import Notes, Tree
from perdure.workspace.git.unit_commits import Mark, message_for
from perdure.workspace.merge_checks import Checker
from perdure.workspace.worktrees import Worktrees

_MARKER = re.compile(r"^(<{7}|>{7}) ", re.M)


@dataclass(eq=False)
class _Waiting:
    """A merge that is waiting for its verdict."""

    task: MergeTask
    spec: TreeSpec
    record: CallRecord
    context: CallContext
    tree: Tree
    work: str
    """The worktree's files, as one commit on its base."""
    verdict: asyncio.Future[MergeVerdict] = field(default_factory=asyncio.Future)

    @property
    def check(self) -> Check | None:
        task = self.task
        return Check(task.check, task.timeout_seconds, self.spec.setup, task.junit) if task.check else None


@dataclass(frozen=True)
class _Stacked:
    """A merge that applied cleanly on top of the earlier ones in its batch."""

    waiting: _Waiting
    merged: Merged
    commit: str


class MergeQueue:
    """One run's merges on one worker. Queues on different workers are safe together, as git moves a ref atomically."""

    def __init__(self, worktrees: Worktrees) -> None:
        self._worktrees, self.checker = worktrees, Checker(worktrees)
        self._waiting: list[_Waiting] = []
        self._draining: asyncio.Task[None] | None = None
        self._publishing = asyncio.Lock()
        self.moving = asyncio.Lock()
        """Held by whatever is about to move the branch, so that a sync and a merge do not undo each other's checks."""

    async def merge(self, task: MergeTask, spec: TreeSpec, record: CallRecord, context: CallContext) -> JsonObject:
        if (verdict := record.latest(MergeVerdict)) is None:
            record.add(verdict := await self._recover(record) or await self._judge(task, spec, record, context))
            await record.flush()
        if verdict.value["merged"]:
            await self._worktrees.release(spec)
        elif verdict.base and verdict.content:
            tree = await self._worktrees.open(spec, context)
            await in_thread(_rebase_tree, tree, verdict.base, verdict.content, verdict.value["conflicts"])
        return verdict.value

    async def publish(self) -> tuple[tuple[Branch, ...], tuple[str, ...]]:
        """Updates the run's branch. Returns it if it has new commits, and a warning if it could not be moved."""
        try:
            async with self._publishing:
                branch = self._worktrees.branch
                warning, tip = await in_thread(lambda: (branch.publish(), branch.tip()))
        except (GitError, CallFailed) as error:
            return (), (f"The run's branch could not be brought up to date: {error}",)
        return (Branch(branch.name, tip),) if tip != branch.base else (), (warning,) if warning else ()

    async def _recover(self, record: CallRecord) -> MergeVerdict | None:
        if (landing := record.latest(MergeLanding)) is None:
            return None
        is_lacking = await in_thread(self._worktrees.branch.lacking, [landing.value["commit"]])
        return None if is_lacking else MergeVerdict(landing.value)

    async def _judge(self, task: MergeTask, spec: TreeSpec, record: CallRecord, context: CallContext) -> MergeVerdict:
        await record.begin(MergeStarted(writes=True))
        tree = await self._worktrees.open(spec, context)
        work, unresolved = await in_thread(self._commit_work, tree)
        if unresolved:
            return MergeVerdict(
                _result(conflicts=unresolved, notes=f"These still hold markers: {', '.join(unresolved)}")
            )
        self._waiting.append(waiting := _Waiting(task, spec, record, context, tree, work))
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        try:
            verdict = await waiting.verdict
        finally:
            self._waiting.remove(waiting)
            if waiting.verdict.cancelled() and self._draining and not self._waiting:
                draining, self._draining = self._draining, None
                draining.cancel()
                await asyncio.wait([draining])
        if verdict.base and verdict.content:
            await in_thread(pin_all, tree, "refused", verdict.content, [verdict.base, work])
        return verdict

    def _commit_work(self, tree: Tree) -> tuple[str, list[str]]:
        """Commits a worktree's files. Returns the commit, and the files that still hold earlier conflict markers."""
        notes, work = tree.notes, commit_work(tree)
        if not notes.conflicts:
            return work, []
        with tree.converting() as git:
            texts = {path: git("cat-file", "--filters", f"{work}:{path}", ok=(0, 128)) for path in notes.conflicts}
        return work, [path for path, text in texts.items() if _MARKER.search(text)]

    async def _drain(self) -> None:
        while undecided := [each for each in self._waiting if not each.verdict.done()]:
            batch = [each for each in undecided if each.check == undecided[0].check]
            try:
                async with self.moving:
                    await self._land(batch)
            except Exception as error:
                for each in self._waiting if isinstance(error, CallHeld | Draining) else batch:
                    if not each.verdict.done():
                        each.verdict.set_exception(error)

    async def _land(self, batch: list[_Waiting]) -> None:
        """Merges and checks a batch, splitting it if the check fails. Undecided merges go into the next batch."""
        tip, stack, conflicted = await in_thread(self._stack, [each for each in batch if not each.verdict.done()])
        for each, merged in conflicted:
            result = _result(conflicts=list(merged.conflicts), notes=merged.notes)
            _decide(each, MergeVerdict(result, tip, merged.content))
        if not stack:
            return
        top = stack[-1].waiting
        checked = await self.checker.judge(top.check, stack[-1].commit, tip, top.context) if top.check else None
        check = checked.result if checked else None
        if checked is None or checked.has_passed:
            await self._advance(tip, stack, check)
        elif len(stack) == 1:
            _decide(stack[0].waiting, MergeVerdict(_result(check=check), tip, stack[0].merged.content))
        else:
            for half in (stack[: len(stack) // 2], stack[len(stack) // 2 :]):
                await self._land([each.waiting for each in half])

    def _stack(self, batch: list[_Waiting]) -> tuple[str, list[_Stacked], list[tuple[_Waiting, Merged]]]:
        branch, run_id = self._worktrees.branch, self._worktrees.workspace.plan.run_id
        repository, migration = branch.repository, branch.migration().id
        tip = top = branch.tip()
        stack, conflicted = [], []
        for each in batch:
            applied = apply_change(repository, top, each.tree.notes.base, each.work)
            merged, key = with_filtered_files_merged(applied, each.tree), each.spec.key
            if not merged.conflicts:
                # A unit that needed no change still gets its commit, since that is how it is known to be done.
                if key is not None or merged.content != repository.git("rev-parse", f"{top}^{{tree}}"):
                    call = each.record.lease.call
                    mark = Mark(key, run_id, migration, digest((call.run_key, call.number))[:12])
                    message = message_for(each.task.message or key or "", mark)
                    top = repository.commit(merged.content, [top], message)
                stack.append(_Stacked(each, merged, top))
            elif not stack:  # otherwise it is judged next time, against what has really landed
                conflicted.append((each, merged))
        return tip, stack, conflicted

    async def _advance(self, tip: str, stack: list[_Stacked], check: JsonObject | None) -> None:
        values = [_result(commit=each.commit, check=check) for each in stack]
        for each, value in zip(stack, values, strict=True):
            if each.waiting.verdict.done():
                return  # cancelled during the check; the rest are stacked again without it
            try:
                await each.waiting.record.begin(MergeLanding(value))
            except (Revoked, LeaseLost) as error:  # a pause concerns them all, and is left to the caller
                if not each.waiting.verdict.done():
                    each.waiting.verdict.set_exception(error)
                return
        if await in_thread(self._worktrees.branch.advance, tip, stack[-1].commit):
            for each, value in zip(stack, values, strict=True):
                _decide(each.waiting, MergeVerdict(value))


def commit_work(tree: Tree) -> str:
    """Commits a worktree's files on top of its base."""
    snapshot = take_snapshot(tree)
    snapshot = replace(snapshot, left_out={**snapshot.left_out, **refused_in_files(tree, snapshot)})
    if snapshot.left_out:
        raise CallFailed(
            "merge_failed",
            f"The worktree has changes that a merge cannot hold: {snapshot.omissions}. "
            f"Undo them, or make them in your checkout. They are kept: {tree.path}",
        )
    pin(tree, "work", work := tree.origin.commit(snapshot.content, [tree.notes.base], "Work\n", is_internal=True))
    return work


def _result(
    *, commit: str | None = None, conflicts: list[str] | None = None, notes: str = "", check: JsonObject | None = None
) -> JsonObject:
    return {
        "merged": commit is not None,
        "conflicts": conflicts or [],
        "conflictNotes": notes,
        "check": check,
        "commit": commit,
    }


def _decide(waiting: _Waiting, verdict: MergeVerdict) -> None:
    if not waiting.verdict.done():
        waiting.verdict.set_result(verdict)


def _rebase_tree(tree: Tree, base: str, content: str, conflicts: list[str]) -> None:
    """Puts a worktree's changes on top of the branch, so that an agent there sees what the merge saw."""
    take_snapshot(tree)
    move_to(tree, base, content)
    tree.write_notes(Notes(base, tree.notes.key, tuple(conflicts)))
