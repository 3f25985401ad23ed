"""perdure's activities. Each is a thin wrapper around `LeasedCalls`, the store or the script checks."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, get_args

import msgspec
from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from perdure.common.errors import Refused
from perdure.common.threads import in_thread
from perdure.common.values import Json, from_plain
from perdure.model import names
from perdure.model.calls import Call, CallId, Hold, Outcome
from perdure.model.commands import (
    ArchivedTrees,
    ArchiveTrees,
    BranchEffect,
    CheckQuestion,
    CheckValue,
    EventBatch,
    LoadChild,
    LoadedChild,
    RevokeCalls,
)
from perdure.model.plan import Plan
from perdure.planning import effects
from perdure.replay.workflow.payloads import Closing, Delivery, Job, Start, pack, unpack
from perdure.store import events, inbox, runs
from perdure.store.connection import Connection
from perdure.worker.admission.admit import admit, cause_of_refusal
from perdure.worker.admission.policy import WorkerPolicy
from perdure.worker.branch_effects import carry_out
from perdure.worker.calls.activity_results import heartbeat_of, result_of
from perdure.worker.calls.leases import LeasedCalls
from perdure.worker.calls.user_activities import ordered_task
from perdure.worker.context import WorkerContext
from perdure.worker.inbox_notes import scheduled_note
from perdure.worker.placement import Elsewhere, Placement
from perdure.worker.webhooks import deliver
from perdure.workspace.git.trees import remove_folder
from perdure.workspace.keeper import CHECKOUT

T = TypeVar("T")

HEARTBEAT_SECONDS = 0.5


class Activities:
    def __init__(
        self, worker: WorkerContext, leased_calls: LeasedCalls, policy: WorkerPolicy, placement: Placement
    ) -> None:
        self._worker, self.leased_calls, self._policy, self.placement = worker, leased_calls, policy, placement

    def all(self) -> list[Callable[..., Any]]:
        return [
            *map(self._call_activity, names.CALLS.values()),
            *map(self._branch_activity, get_args(BranchEffect)),
            *(self.prepare, self.revoke, self.record, self.close, self.notify, self.find_home, self.find_order),
            *(self.load_child, self.check_value, self.check_question, self.archive_trees),
        ]

    @activity.defn(name=names.PREPARE)
    async def prepare(self, start: RawValue) -> RawValue:
        try:
            return await _answer(
                admit(
                    unpack(start, Start),
                    activity.client(),
                    self._policy,
                    self._worker,
                    self.leased_calls,
                    self.placement,
                )
            )
        except Elsewhere:
            raise
        except Exception as error:  # nothing has been paid for yet, and a start must not hang
            cause = None if isinstance(error, Refused) else error
            code = error.code if isinstance(error, Refused) else Refused.code
            raise ApplicationError(cause_of_refusal(error), code, type=names.REFUSED, non_retryable=True) from cause

    def _call_activity(self, name: str) -> Callable[..., Any]:
        @activity.defn(name=name)
        async def run_call(plain: Json, _heading: Json = None) -> RawValue:
            job = from_plain(plain, Job)  # the SDK ignores annotations when an optional argument is left out
            call = job.call
            plan: Plan | None = None

            async def result() -> RawValue:
                nonlocal plan
                plan = (await self._worker.run_context(call.id.run_key)).plan
                return await self._result(call, job.batch, plan)

            return await _beating(
                result(), lambda: heartbeat_of(call, self.leased_calls.record_of(call.id), plan) if plan else None
            )

        return run_call

    @activity.defn(name=names.CHECK_QUESTION)
    async def check_question(self, raw: RawValue) -> RawValue:
        return await _answer(asyncio.to_thread(effects.check_question, unpack(raw, CheckQuestion)))

    def _branch_activity(self, kind: type[BranchEffect]) -> Callable[..., Any]:
        @activity.defn(name=kind.activity)
        async def on_branch(raw: RawValue) -> RawValue:
            return await _answer(self._on_branch(unpack(raw, kind)))

        return on_branch

    async def _on_branch(self, effect: BranchEffect) -> Json:
        holder = await self.placement.ready_if_possible(effect.run_key)
        result = await carry_out(effect, self._worker)
        if holder:
            await (await self._worker.run_context(effect.run_key)).keeper.keep(holder.epoch)
        return result

    @activity.defn(name=names.FIND_HOME)
    async def find_home(self, run_key: RawValue) -> RawValue:
        return await _answer(self.placement.find_home(unpack(run_key, str)))

    @activity.defn(name=names.FIND_ORDER)
    async def find_order(self) -> RawValue:
        return await _answer(self._worker.store.read(ordered_task, activity.info().workflow_id or ""))

    @activity.defn(name=names.ARCHIVE_TREES)
    async def archive_trees(self, raw: RawValue) -> RawValue:
        return await _answer(self._archive(unpack(raw, ArchiveTrees).run_key))

    async def _archive(self, run_key: str) -> ArchivedTrees:
        holder = await self.placement.ready_if_possible(run_key)
        run = await self._worker.run_context(run_key)
        places = [CHECKOUT, *run.worktrees.on_disk()]
        return await run.worktrees.archive(holder and partial(run.keeper.keep, holder.epoch, places))

    async def _result(self, call: Call, batch: EventBatch, plan: Plan) -> RawValue:
        if not self._policy.is_local:  # the worker that admitted the run may have had wider limits
            try:
                most = call.controls.max_cost
                self._policy.limits.check_grants(replace(plan.options, max_cost=math.inf if most is None else most))
                self._policy.limits.check_places(plan.options, None, self._worker.home.scripts)
            except Refused as refused:
                await self._worker.store.write(events.record, batch)
                return pack(Outcome("held", hold=Hold("ceiling", str(refused), call.controls.version)))
        try:
            holder = await self.placement.ready(plan.key)
        except Refused as refused:
            await self._worker.store.write(events.record, batch)
            return pack(Outcome("held", hold=Hold("no_files", str(refused), call.controls.version)))
        outcome, entries = await self.leased_calls.attach(call, batch, plan.run_id)
        if holder and holder.notice:
            outcome = msgspec.structs.replace(outcome, warnings=(holder.notice, *outcome.warnings))
        return result_of(call, outcome, entries, plan)

    @activity.defn(name=names.LOAD_CHILD)
    async def load_child(self, raw: RawValue) -> RawValue:
        return await _answer(self._load_child(unpack(raw, LoadChild)))

    async def _load_child(self, effect: LoadChild) -> LoadedChild:
        await self.placement.ready_if_possible(effect.run_key)
        plan = (await self._worker.run_context(effect.run_key)).plan
        return await asyncio.to_thread(effects.load_child, effect.reference, plan)

    @activity.defn(name=names.CHECK_VALUE)
    async def check_value(self, raw: RawValue) -> RawValue:
        return await _answer(asyncio.to_thread(effects.faults_in, unpack(raw, CheckValue)))

    @activity.defn(name=names.REVOKE)
    async def revoke(self, raw: RawValue) -> RawValue:
        return await _answer(self._revoke(unpack(raw, RevokeCalls)))

    async def _revoke(self, effect: RevokeCalls) -> list[Outcome]:
        await self.placement.ready_if_possible(effect.run_key)
        return await self.leased_calls.revoke([CallId(effect.run_key, number) for number in effect.numbers])

    @activity.defn(name=names.RECORD)
    async def record(self, batch: RawValue) -> RawValue:
        return await _answer(self._worker.store.write(events.record, unpack(batch, EventBatch)))

    @activity.defn(name=names.CLOSE)
    async def close(self, closing: RawValue) -> RawValue:
        return await _answer(self._close(unpack(closing, Closing)))

    @activity.defn(name=names.NOTIFY)
    async def notify(self, delivery: RawValue) -> RawValue:
        return await _answer(deliver(unpack(delivery, Delivery), activity.info().attempt, self._worker))

    async def _close(self, closing: Closing) -> None:
        def write(connection: Connection) -> bool:
            was_open = not runs.has_ended(connection, key)
            events.record(connection, closing.batch)
            runs.close(connection, key, closing.summary)
            if note := scheduled_note(closing.summary, run.plan.options.fail_on):
                inbox.add(connection, key, "schedule", note)
            return was_open

        key = closing.batch.run_key
        run = await self._worker.run_context(key)
        await in_thread(run.worktrees.workspace.tidy)
        await in_thread(remove_folder, self._worker.paths.caches / run.plan.chain)
        if await self._worker.store.write(write):
            self.leased_calls.metrics.run_ended(closing.summary.status)
        await self._worker.forget(key)


async def _answer(work: Awaitable[object]) -> RawValue:
    return pack(await _beating(work))


async def _beating(work: Awaitable[T], progress: Callable[[], RawValue | None] = lambda: None) -> T:
    """Awaits the work and heartbeats meanwhile, which tells an attempt if it has ended."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def beat() -> None:
        nonlocal timer
        activity.heartbeat(*filter(None, [progress()]))
        timer = loop.call_later(HEARTBEAT_SECONDS, beat)

    timer = loop.call_later(2 * HEARTBEAT_SECONDS, beat)
    try:
        return await work
    finally:
        timer.cancel()
