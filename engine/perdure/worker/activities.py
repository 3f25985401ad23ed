"""perdure's activities. Each is a thin door to the keeper, the store or the script checks."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from perdure.common.errors import Refused
from perdure.common.threads import in_thread
from perdure.common.values import Json, JsonObject, from_plain
from perdure.run.calls import AgentTask, Call, CallFailed, CallId, Hold, Outcome
from perdure.run.findings import scheduled_note
from perdure.run.messages import (
    CheckValue,
    EventBatch,
    ListMerged,
    LoadChild,
    PutTreesAway,
    RevokeCalls,
    VetQuestion,
)
from perdure.store import events, inbox, runs
from perdure.store.connection import Connection
from perdure.temporal import names
from perdure.temporal.payloads import Closing, Delivery, Job, Start, pack, unpack
from perdure.worker import chores
from perdure.worker.admitting import Terms, admit, cause_of_refusal
from perdure.worker.keeper import Keeper
from perdure.worker.notifying import deliver
from perdure.worker.resources import Resources
from perdure.workspace.git import GitError

HEARTBEAT_SECONDS = 0.5


class Activities:
    def __init__(self, resources: Resources, keeper: Keeper, terms: Terms) -> None:
        self._resources, self.keeper, self._terms = resources, keeper, terms

    def all(self) -> list[Callable[..., Any]]:
        return [
            *(self.prepare, self.agent, self.exec, self.merge, self.revoke, self.record, self.close, self.notify),
            *(self.load_child, self.check_value, self.vet_question, self.list_merged, self.put_trees_away),
        ]

    @activity.defn(name=names.PREPARE)
    async def prepare(self, start: RawValue) -> RawValue:
        try:
            return await _answer(
                admit(unpack(start, Start), activity.client(), self._terms, self._resources, self.keeper)
            )
        except Exception as error:  # nothing has been paid for yet, and a start must not hang
            cause = None if isinstance(error, Refused) else error
            raise ApplicationError(cause_of_refusal(error), type=names.REFUSED, non_retryable=True) from cause

    @activity.defn(name=names.AGENT)
    async def agent(self, job: Json, _heading: Json = None) -> RawValue:
        return await self._attend(job)

    @activity.defn(name=names.EXEC)
    async def exec(self, job: Json, _heading: Json = None) -> RawValue:
        return await self._attend(job)

    @activity.defn(name=names.MERGE)
    async def merge(self, job: Json, _heading: Json = None) -> RawValue:
        return await self._attend(job)

    @activity.defn(name=names.VET_QUESTION)
    async def vet_question(self, raw: RawValue) -> RawValue:
        return await _answer(asyncio.to_thread(chores.vetted, unpack(raw, VetQuestion)))

    @activity.defn(name=names.LIST_MERGED)
    async def list_merged(self, raw: RawValue) -> RawValue:
        return await _answer(self._list_merged(unpack(raw, ListMerged)))

    @activity.defn(name=names.PUT_TREES_AWAY)
    async def put_trees_away(self, raw: RawValue) -> RawValue:
        workshop = await self._resources.workshop(unpack(raw, PutTreesAway).run_key)
        return await _answer(in_thread(workshop.grove.put_away))

    async def _list_merged(self, chore: ListMerged) -> JsonObject:
        workshop = await self._resources.workshop(chore.run_key)
        try:
            return {"value": [] if workshop.plan.options.stub else await in_thread(workshop.grove.branch.keys)}
        except (CallFailed, GitError) as error:
            return {"fault": f"perdure.merged() needs a repository with a commit. {error}"}

    async def _attend(self, plain: Json) -> RawValue:
        job = from_plain(plain, Job)  # the SDK ignores annotations when an optional argument is left out
        progress = partial(self.keeper.progress, job.call.id) if isinstance(job.call.task, AgentTask) else None
        return await _answer(self._outcome(job.call, job.batch), progress)

    async def _outcome(self, call: Call, batch: EventBatch) -> Outcome:
        plan = (await self._resources.workshop(call.id.run_key)).plan
        if not self._terms.is_local:  # the worker that admitted the run may have had a higher ceiling
            try:
                most = call.controls.max_cost
                self._terms.ceiling.check_grants(replace(plan.options, max_cost=math.inf if most is None else most))
                self._terms.ceiling.check_places(plan.options, None, self._resources.home.scripts)
            except Refused as refused:
                await self._resources.store.write(events.record, batch)
                return Outcome("held", hold=Hold("ceiling", str(refused), call.controls.version))
        return await self.keeper.attend(call, batch, plan.run_id)

    @activity.defn(name=names.LOAD_CHILD)
    async def load_child(self, raw: RawValue) -> RawValue:
        chore = unpack(raw, LoadChild)
        plan = (await self._resources.workshop(chore.run_key)).plan
        return await _answer(asyncio.to_thread(chores.load_child, chore.reference, plan))

    @activity.defn(name=names.CHECK_VALUE)
    async def check_value(self, raw: RawValue) -> RawValue:
        return await _answer(asyncio.to_thread(chores.faults_in, unpack(raw, CheckValue)))

    @activity.defn(name=names.REVOKE)
    async def revoke(self, raw: RawValue) -> RawValue:
        chore = unpack(raw, RevokeCalls)
        return await _answer(self.keeper.revoke([CallId(chore.run_key, number) for number in chore.numbers]))

    @activity.defn(name=names.RECORD)
    async def record(self, batch: RawValue) -> RawValue:
        return await _answer(self._resources.store.write(events.record, unpack(batch, EventBatch)))

    @activity.defn(name=names.CLOSE)
    async def close(self, closing: RawValue) -> RawValue:
        return await _answer(self._close(unpack(closing, Closing)))

    @activity.defn(name=names.NOTIFY)
    async def notify(self, delivery: RawValue) -> RawValue:
        return await _answer(deliver(unpack(delivery, Delivery), activity.info().attempt, self._resources))

    async def _close(self, closing: Closing) -> None:
        def write(connection: Connection) -> None:
            events.record(connection, closing.batch)
            runs.close(connection, key, closing.summary)
            if note := scheduled_note(closing.summary, workshop.plan.options.fail_on):
                inbox.add(connection, key, "schedule", note)

        key = closing.batch.run_key
        workshop = await self._resources.workshop(key)
        await in_thread(workshop.grove.places.tidy)
        await self._resources.store.write(write)
        await self._resources.forget(key)


async def _answer(work: Awaitable[object], progress: Callable[[], Json] | None = None) -> RawValue:
    """Heartbeats meanwhile, which is also how an attempt learns that it has ended."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def beat() -> None:
        nonlocal timer
        activity.heartbeat(*([progress()] if progress else []))
        timer = loop.call_later(HEARTBEAT_SECONDS, beat)

    timer = loop.call_later(2 * HEARTBEAT_SECONDS, beat)
    try:
        return pack(await work)
    finally:
        timer.cancel()
