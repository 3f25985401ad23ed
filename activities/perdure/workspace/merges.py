"""`perdure.merge`: lands worktrees on the run's branch, and checks those that wait together as one batch.

A merge's transcript makes it safe to repeat. `MergeLanding` names a commit before the branch moves to it, so a retry
can see that it has landed. `MergeVerdict` holds the result before the worktree is released or rebased.
"""

import asyncio
import re
import secrets
from dataclasses import dataclass, field

from perdure.common.threads import in_thread
from perdure.common.values import JsonObject
from perdure.model.calls import Branch, CallFailed, CallHeld, MergeTask, TreeSpec
from perdure.model.entries import MergeLanding, MergeStarted, MergeVerdict
from perdure.store.calls import LeaseLost, Revoked
from perdure.store.record import CallRecord, Draining
from perdure.workspace.call_context import CallContext
from perdure.workspace.commands import run_command
from perdure.workspace.git.branch import Merged
from perdure.workspace.git.filtered_merges import with_filtered_files_merged
from perdure.workspace.git.pins import pin, pin_all
from perdure.workspace.git.repository import GitError
from perdure.workspace.git.tree_checkout import move_to
from perdure.workspace.git.tree_work import take_snapshot
from perdure.workspace.git.trees import Notes, Tree
from perdure.workspace.worktrees import Worktrees

_KEPT_BYTES = 60_000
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
    def terms(self) -> object:
        return self.task.check, self.task.timeout_seconds, self.spec.setup


@dataclass(frozen=True)
class _Stacked:
    """A merge that applied cleanly on top of the earlier ones in its batch."""

    waiting: _Waiting
    merged: Merged
    commit: str


class MergeQueue:
    """One run's merges on one worker. Queues on different workers are safe together, as git moves a ref atomically."""

    def __init__(self, worktrees: Worktrees) -> None:
        self._worktrees = worktrees
        self._waiting: list[_Waiting] = []
        self._draining: asyncio.Task[None] | None = None
        self._publishing = asyncio.Lock()

    async def merge(self, task: MergeTask, spec: TreeSpec, record: CallRecord, context: CallContext) -> JsonObject:
        if (verdict := record.latest(MergeVerdict)) is None:
            record.add(verdict := await self._recover(record) or await self._judge(task, spec, record, context))
            await record.flush()
        if verdict.value["merged"]:
            await in_thread(self._worktrees.release, spec)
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
        has_landed = await in_thread(self._worktrees.branch.holds, landing.value["commit"])
        return MergeVerdict(landing.value) if has_landed else None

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
        notes, snapshot = tree.notes, take_snapshot(tree)
        if snapshot.left_out:
            raise CallFailed(
                "merge_failed",
                f"The worktree has changes that a merge cannot hold: {snapshot.omissions}. "
                f"Undo them, or make them in your checkout. They are kept: {tree.path}",
            )
        pin(tree, "work", work := tree.origin.commit(snapshot.content, [notes.base], "Work\n", is_internal=True))
        if not notes.conflicts:
            return work, []
        with tree.converting() as git:
            texts = {path: git("cat-file", "--filters", f"{work}:{path}", ok=(0, 128)) for path in notes.conflicts}
        return work, [path for path, text in texts.items() if _MARKER.search(text)]

    async def _drain(self) -> None:
        while undecided := [each for each in self._waiting if not each.verdict.done()]:
            batch = [each for each in undecided if each.terms == undecided[0].terms]
            try:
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
        check = await self._check(stack[-1])
        if check is None or check["exitCode"] == 0:
            await self._advance(tip, stack, check)
        elif len(stack) == 1:
            _decide(stack[0].waiting, MergeVerdict(_result(check=check), tip, stack[0].merged.content))
        else:
            for half in (stack[: len(stack) // 2], stack[len(stack) // 2 :]):
                await self._land([each.waiting for each in half])

    def _stack(self, batch: list[_Waiting]) -> tuple[str, list[_Stacked], list[tuple[_Waiting, Merged]]]:
        branch, run_id = self._worktrees.branch, self._worktrees.workspace.plan.run_id
        tip = top = branch.tip()
        stack, conflicted = [], []
        for each in batch:
            merged, key = with_filtered_files_merged(branch.merge(top, each.work), each.tree), each.spec.key
            if not merged.conflicts:
                # A unit that needed no change still gets its commit, since that is how it is known to be done.
                if key is not None or merged.content != branch.repository.git("rev-parse", f"{top}^{{tree}}"):
                    top = branch.commit(merged.content, top, each.task.message or key or "", key, run_id)
                stack.append(_Stacked(each, merged, top))
            elif not stack:  # otherwise it is judged next time, against what has really landed
                conflicted.append((each, merged))
        return tip, stack, conflicted

    async def _check(self, top: _Stacked) -> JsonObject | None:
        """Runs the check in a fresh worktree, which holds the commit and none of an agent's leftover files."""
        task, spec, context, workspace = (
            top.waiting.task,
            top.waiting.spec,
            top.waiting.context,
            self._worktrees.workspace,
        )
        if task.check is None:
            return None
        tree = workspace.tree(f".check-{secrets.token_hex(6)}")
        try:
            await in_thread(workspace.make, tree, top.commit, top.commit)
            await self._worktrees.set_up(tree, spec.setup, context)
            shell = await workspace.shell(context, tree)
            return await run_command(shell, task.check, task.timeout_seconds, _KEPT_BYTES)
        except CallFailed as error:
            if error.failure.code != "setup_failed":
                raise
            return {"exitCode": 1, "stdout": "", "stderr": f"The setup fails: {error}", "timedOut": False}
        finally:
            await in_thread(workspace.release, tree)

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
