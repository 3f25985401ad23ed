"""Carries out a run's commands as activities and timers, and feeds their results back in history order."""

import asyncio
from collections import deque
from dataclasses import replace
from functools import partial
from typing import Any, assert_never

from temporalio import workflow
from temporalio.common import RawValue

from perdure.common.memory import release_garbage
from perdure.common.text import well_formed
from perdure.model import names
from perdure.model.calls import AgentTask, Call, Failure, Outcome
from perdure.model.commands import CancelCall, CancelEffect, CheckValue, Sleep, StartEffect, YieldTask
from perdure.model.events import Event
from perdure.model.inputs import Began, CallReturned, EffectDone, Input
from perdure.model.plan import PlanFlag
from perdure.replay.workflow import rebuilding
from perdure.replay.workflow.activity_ids import id_of_call
from perdure.replay.workflow.command_queue import CommandQueue
from perdure.replay.workflow.display import Display
from perdure.replay.workflow.event_batcher import EventBatcher
from perdure.replay.workflow.failures import returned_by
from perdure.replay.workflow.journal import Journal
from perdure.replay.workflow.payloads import EXTERNAL_FROM_BYTES, Closing, Job, Prepared, Rollover, pack, unpack
from perdure.replay.workflow.placement import Placement, is_astray
from perdure.replay.workflow.rollover_policy import RolloverPolicy
from perdure.replay.workflow.store_access import store_access
from perdure.replay.workflow.webhook_queue import WebhookQueue
from perdure.script.vm import Crowded

# The server ends a run whose workflow task exceeds 4 MB, and blocks one with over 2,000 open activities.
_MAX_TASK_BYTES = 2 << 20
_MAX_OPEN_ACTIVITIES = 1000
_COMMAND_BYTES = 500


class Driver:
    def __init__(self, state: Rollover, journal: Journal, inbox: deque[Input]) -> None:
        self._prepared, self._journal, self._inbox = state.prepared, journal, inbox
        if workflow.info().continued_run_id:
            release_garbage()  # earlier executions each hold a copy of the journal, and Python rarely collects them
        self.run, self._guard = rebuilding.restore(state, journal)
        self.display, self._webhooks, self._batcher = Display(self.run), WebhookQueue(self.run), EventBatcher(self.run)
        self._commands = CommandQueue(cancel_first=PlanFlag.CANCEL_FIRST in self.run.plan.flags)
        self._commands.add(self.run.open_commands())
        self._placement = Placement(self.run.plan, state.home_queue, self._note_change)
        self._calls: dict[int, asyncio.Future[Any]] = {}
        self._open_ids: set[str] = set()
        self._effects: dict[int, asyncio.Future[Any]] = {}
        self._open_activities = 0
        self._task_bytes = (0, 0)
        """The history length that identifies this workflow task, and the bytes of the commands issued in it."""
        self._changed = False
        self._policy = RolloverPolicy(self.run, self._guard, journal)
        if not (journal.length or state.carried):
            inbox.appendleft(Began())

    async def drive(self) -> Rollover | None:
        """Drives the run. Returns None once it has ended, or a Rollover if it should continue as new."""
        while True:
            self._take_inbox()
            self.display.index()
            if self.run.has_ended:
                closing = Closing(await self._batcher.last_batch(self._placement.start), self.run.summary())
                await self._placement.close(pack(closing))
                while self._webhooks:
                    await self._webhooks.start_some()
                return None
            if self._webhooks:
                await self._record_everything()  # so that the webhook's receiver finds the event in the store
                if not self.run.has_ended:
                    await self._webhooks.start_some()
                continue
            if self._policy.is_due() and self._can_roll_over():
                # Results that arrive meanwhile are journalled; their events need the store as well.
                await self._record_everything()
                if self._can_roll_over():
                    return self._rollover()
                continue
            self._carry_out()
            # If commands are left, even an empty batch is sent, because it triggers the next workflow task.
            needs_next_task = bool(self._commands) and self._can_open_more
            self._batcher.send_rest(self._start, even_if_none=needs_next_task)
            self._changed = False
            await workflow.wait_condition(lambda: self._changed or bool(self._inbox))

    async def faults_in(self, check: CheckValue) -> object:
        return unpack(await self._placement.start(names.CHECK_VALUE, pack(check)), object)

    def _rollover(self) -> Rollover:
        if carried := self.run.carried:
            self._guard.yields = {
                action: each for action, each in self._guard.yields.items() if action > carried.actions
            }
        state = Rollover(self._prepared, self._guard.yields, carried=carried, home_queue=self._placement.queue)
        if PlanFlag.STORED_JOURNAL in self.run.plan.flags:
            self._journal.move_to(store_access(), self.run.plan.key)
            state = replace(state, journal=self._journal.stored, journal_length=self._journal.length)
        if not workflow.unsafe.is_replaying():
            rebuilding.park(state, self._journal, (self.run, self._guard))
        return state

    def _take_inbox(self) -> None:
        while self._inbox:
            self._apply(self._inbox.popleft(), workflow.time())

    def _apply(self, message: Input, at: float) -> None:
        carried = self.run.carried
        try:
            commands, events = self.run.apply(message, at)
        except Crowded as error:
            self._guard.crowded(error)
            raise
        self._journal.add(at, message)
        self._policy.note(message)
        if self.run.carried and self.run.carried is not carried:
            self._journal.clear()
            if self.run.carried.reuse is None:
                self._prepared = Prepared(self._prepared.plan)
        self._commands.add(commands)
        self._batcher.add(events)
        if self._placement.queue and events and not isinstance(message, CallReturned | EffectDone):
            self._batcher.send_apart()  # a person is waiting to see this take effect
        self._webhooks.note(events)

    def _can_roll_over(self) -> bool:
        """Whether it is safe to continue as new.

        A step that overran must stay out of the journal, and no webhook or answer in progress may be dropped.
        """
        return not (self.run.is_ending or self._webhooks) and workflow.all_handlers_finished()

    def _carry_out(self) -> None:
        for command in self._commands.take(self._has_room):
            match command:
                case Call():
                    self._start_call(command)
                case StartEffect():
                    self._start_effect(command)
                case CancelCall(number):
                    self._drop(self._calls.pop(number, None))
                case CancelEffect(effect_id):
                    self._drop(self._effects.pop(effect_id, None))
                case _:
                    assert_never(command)

    @staticmethod
    def _drop(future: "asyncio.Future[Any] | None") -> None:
        if future:
            future.cancel()

    def _has_room(self) -> bool:
        if self._task_bytes[0] != (length := workflow.info().get_current_history_length()):
            self._task_bytes = length, 0
        return self._task_bytes[1] < _MAX_TASK_BYTES and self._can_open_more

    @property
    def _can_open_more(self) -> bool:
        return self._open_activities < _MAX_OPEN_ACTIVITIES and not self._placement.is_searching

    def _note_change(self) -> None:
        self._changed = True

    def _count(self, *payloads: RawValue) -> None:
        sizes = (len(raw.payload.data) for raw in payloads)
        inline = sum(size for size in sizes if size < EXTERNAL_FROM_BYTES)
        self._task_bytes = self._task_bytes[0], self._task_bytes[1] + inline + _COMMAND_BYTES

    def _start_call(self, call: Call) -> None:
        # After a rollover, a call that was held can be commanded while it is open. Temporal refuses a second such id.
        if id_of_call(call) in self._open_ids and PlanFlag.INSPECTION in self.run.plan.flags:
            return
        self._open_ids.add(id_of_call(call))
        piggyback = self._batcher.take_piggyback()
        arguments = [job := pack(Job(call, self._batcher.batch(piggyback)))]
        if isinstance(call.task, AgentTask) and len(job.payload.data) >= EXTERNAL_FROM_BYTES:
            # The job goes to the store, so the UI would show only a reference to it.
            start = well_formed(call.task.prompt[:500])
            arguments.append(pack({"label": call.label, "model": call.task.model, "prompt_start": start}))
        self._count(*arguments)
        self._calls[call.id.number] = future = self._start(names.CALLS[call.task.kind], *arguments, call=call)
        future.add_done_callback(partial(self._call_done, call, piggyback))

    def _call_done(self, call: Call, piggyback: list[Event], future: "asyncio.Future[RawValue]") -> None:
        number, error = call.id.number, None if future.cancelled() else future.exception()
        self._open_ids.discard(id_of_call(call))
        self._batcher.acknowledge(piggyback, future)
        if self._calls.get(number) is not future:
            return
        del self._calls[number]
        if is_astray(future):
            self._commands.add([call])
            return
        if returned := returned_by(future):
            outcome = unpack(returned, Outcome)
        else:  # only an operator can make an attempt final
            cause = error and error.__cause__
            outcome = Outcome("failed", failure=Failure("internal", f"Its activity was ended: {cause}"))
        self._inbox.append(CallReturned(number, outcome))

    def _start_effect(self, command: StartEffect) -> None:
        future: asyncio.Future[Any]
        match command.effect:
            case Sleep(until):
                self._count()
                future = asyncio.ensure_future(workflow.sleep(max(until - workflow.time(), 0.001)))
            case YieldTask():
                future = self._start(names.RECORD, pack(self._batcher.batch([])))
            case effect:
                self._count(argument := pack(effect))
                future = self._start(effect.activity, argument)
        self._effects[command.id] = future
        future.add_done_callback(partial(self._effect_done, command))

    def _effect_done(self, command: StartEffect, future: "asyncio.Future[Any]") -> None:
        failed = future.cancelled() or future.exception() is not None
        if self._effects.pop(command.id, None) is None:
            return
        if failed:
            self._commands.add([command])
        else:
            self._inbox.append(EffectDone(command.id, future.result() and unpack(future.result(), object)))

    def _start(self, name: str, *arguments: RawValue, call: Call | None = None) -> "asyncio.Future[RawValue]":
        def done(_: object) -> None:
            self._open_activities -= 1
            self._changed = True

        self._open_activities += 1
        future = self._placement.start(name, *arguments, call=call)
        future.add_done_callback(done)
        return future

    async def _record_everything(self) -> None:
        while not (self._batcher.is_done or self.run.is_ending):
            await self._batcher.store_a_batch(self._placement.start)
            self._take_inbox()
