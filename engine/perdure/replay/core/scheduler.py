"""Tracks each call that runs on a worker: numbered, reused or queued, started, held, and settled or cancelled."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import msgspec

from perdure.common.text import one_line
from perdure.common.values import Json, JsonObject, digest, from_plain
from perdure.model.calls import (
    ALWAYS_LIVE,
    TAKES_TREE,
    AgentTask,
    Call,
    CallFailed,
    CallId,
    CallKind,
    ExecTask,
    Outcome,
)
from perdure.model.commands import CancelCall, RevokeCalls
from perdure.model.events import CallEnded, CallQueued, CallRequeued, CallRestarted, CallStarted, ScriptFailed, WhyLive
from perdure.model.plan import Plan, PlanFlag
from perdure.model.summary import RunError
from perdure.replay.core.agent_tasks import check_checkout
from perdure.replay.core.frames import Waiter, rejection
from perdure.replay.core.ledger import Ledger, OpenCall
from perdure.replay.core.lookahead import Lookahead
from perdure.replay.core.outbox import Outbox
from perdure.replay.core.primitives import task_for
from perdure.replay.core.ready_queue import ReadyQueue
from perdure.replay.core.reuse import Reuse, Reused
from perdure.replay.core.slot_queue import SlotQueue
from perdure.replay.core.threads import Threads
from perdure.replay.core.trees import TreeRegistry
from perdure.replay.core.units import Units

Answer = Callable[[Waiter, JsonObject], None]

LABEL_WIDTH = 60
_GIVE_NULL = {"provider_rejected", "refusal", "retries_exhausted"}


class Scheduler:
    def __init__(
        self,
        plan: Plan,
        reuse: Reuse,
        outbox: Outbox,
        ready: ReadyQueue,
        answer: Answer,
        read: Callable[[Outcome], Outcome],
    ) -> None:
        """`read` returns an outcome with its value, which may have been left in the store."""
        self._totals, self._read = outbox.totals, read
        self.trees, self.units, self._threads = TreeRegistry(plan, reuse, outbox.totals), Units(outbox), Threads()
        self._has_units = PlanFlag.UNITS in plan.flags
        self._plan, self._reuse, self._outbox, self._ready, self._answer = plan, reuse, outbox, ready, answer
        self._open: dict[int, OpenCall] = {}
        self._slots = SlotQueue(plan.options, self._open.__contains__)
        self._running: dict[int, Call] = {}
        self._ahead = Lookahead(plan, self._holds_slot)
        self._to_revoke: list[tuple[OpenCall, Callable[[Outcome], None]]] = []
        """The calls to revoke, each with the function to call once it has stopped."""
        self._agents_open = 0
        self._ledger = Ledger(plan, reuse, outbox, self._threads, self.units)

    @property
    def running_calls(self) -> list[Call]:
        return [*self._running.values(), *self._ahead.calls.values()]

    @property
    def has_open_calls(self) -> bool:
        return bool(self._open or self._to_revoke)

    def counters(self) -> JsonObject:
        """Returns the counters that the script sees in `budget` and `perdure.usage()`."""
        return {
            "spent": self._totals.settled.output_tokens,
            "lost": self._totals.settled.lost_output_tokens,
            "totalTokens": self._totals.settled.total_tokens,
            "costUsd": self._totals.settled.cost_usd,
            "elapsedMs": self._totals.elapsed_ms,
            "maxCostUsd": self._totals.controls.max_cost,
            "agentCalls": self._totals.agent_calls,
            "activeAgents": self._slots.running["agent"],
            "queuedAgents": self._agents_open - self._slots.running["agent"],
        }

    def _agent_limit_error(self) -> RunError:
        limit = self._plan.options.max_agents
        return RunError(
            "agent_limit", f"The run reached its limit of {limit:,} agent calls. Raise it with --max-agents."
        )

    def submit(self, kind: CallKind, request: JsonObject, waiter: Waiter) -> None:
        if kind == "agent" and self._totals.agent_calls >= self._plan.options.max_agents:
            return self._refuse_at_limit(waiter)
        self._totals.agent_calls += kind == "agent"
        number, tree, spec = self._outbox.next_call_number(), None, None
        try:
            task, key, subject = task_for(
                kind,
                request,
                self._plan,
                self._outbox.warn_once,
                is_bb=self._is_bb(waiter),
                plugin=waiter.frame.script.plugin,
            )
            if (thread := request.get("thread")) is not None and isinstance(task, AgentTask):
                task, key = self._threads.continued(thread, task, key)
            if request.get("tree"):
                check_checkout(self._plan, self._outbox.warn_once)
                tree, spec = self.trees.enter(request["tree"], key, to_merge=kind in TAKES_TREE)
                key, subject = digest((key, spec.name)), subject or f"{kind} {spec.key or spec.name}"
                if kind == "merge":
                    self.trees.check_not_dropped(spec, key)
        except CallFailed as error:
            label = request.get("label") or one_line(request.get("prompt") or kind, LABEL_WIDTH)
            self._outbox.emit(CallQueued(kind, call=number, label=label, phase=request.get("phase")))
            self._outbox.emit(CallEnded("failed", error.failure, call=number))
            return self._refuse(waiter, RunError(error.failure.code, error.failure.message))

        label = request.get("label") or one_line(subject, LABEL_WIDTH)
        call = Call(CallId(self._plan.key, number), label, request.get("phase"), task, self._reuse.identify(key), spec)
        self._open[number] = entry = OpenCall(kind, call, replace(waiter, refusals=0), tree, thread)
        if thread is not None:
            self._threads.open(thread)
        self._agents_open += kind == "agent"
        if tree:
            tree.open_calls.add(number)
        waiter.frame.cancellers[waiter.request_id] = partial(self._cancel, number)

        # A command that may not be repeated stays reused, whatever has changed around it.
        is_final = isinstance(task, ExecTask) and not task.repeatable
        is_live = kind in ALWAYS_LIVE or bool(request.get("live"))
        decision = self._reuse.decide(call.identity, number, None if is_final else entry.files, is_live=is_live)
        why_live = decision if isinstance(decision, WhyLive) else None
        model = task.model if isinstance(task, AgentTask) else None
        self._outbox.emit(
            CallQueued(
                kind,
                call=number,
                label=label,
                phase=call.phase,
                model=model,
                identity=call.identity,
                files=entry.files,
                final=is_final,
                reused=isinstance(decision, Reused),
                why_live=why_live,
                unit=spec.key if spec and self._has_units else None,
            )
        )
        if isinstance(decision, Reused):
            return self._ready.add_reused(decision.order, partial(self._settle_reused, number, decision))
        entry.call = replace(call, continues=why_live.continues if why_live else None)
        return self._slots.add(kind, waiter.place, number, tree)

    def dispatch(self) -> None:
        """Revokes the cancelled calls, and starts waiting calls in the free slots."""
        if self._to_revoke:
            revoked, self._to_revoke = self._to_revoke, []
            numbers = tuple(entry.call.id.number for entry, _ in revoked)
            self._outbox.start_effect(RevokeCalls(self._plan.key, numbers), partial(self._revoked, revoked))
        if self._totals.controls.paused:
            return
        self._start_begun()
        for number in self._slots.take(len(self._ahead.calls)):
            self._start(self._send(number))
        if self._ahead.has_room:
            self._send_ahead()

    def _send(self, number: int, behind: tuple[int, ...] | msgspec.UnsetType = msgspec.UNSET) -> Call:
        entry, budget = self._open[number], self._plan.options.budget
        token_limit = None if budget is None else budget - self._totals.reused_tokens
        call = replace(entry.call, controls=self._totals.controls, token_ceiling=token_limit, behind=behind)
        entry.was_sent = True
        self._outbox.commands.append(call)
        return call

    def _start(self, call: Call) -> None:
        self._running[number := call.id.number] = call
        self._open[number].started_at = self._outbox.now
        self._outbox.emit(CallStarted(call=number))

    def _send_ahead(self) -> None:
        def is_plain(number: int) -> bool:
            entry = self._open[number]
            return entry.started_at is None and entry.files == "workspace" and not entry.tree

        while self._ahead.has_room:
            before = [call for call in self.running_calls if call.task.kind == "agent"]
            # The store shows a restarted call as ended until it begins again.
            if any(call.restarts for call in before) or (number := self._slots.take_next_agent(is_plain)) is None:
                return
            self._ahead.calls[number] = self._send(number, tuple(call.id.number for call in before))

    def _holds_slot(self, number: int) -> bool:
        return (entry := self._open.get(number)) is not None and not (entry.is_restarting or entry.call.restarts)

    def _start_begun(self) -> None:
        """Gives the free slots to the calls that were sent ahead, and have begun."""
        while self._slots.running["agent"] < self._plan.options.concurrency and (
            begun := self._ahead.take_begun(is_paused=self._totals.controls.paused)
        ):
            call, outcome = begun
            self._slots.running["agent"] += 1
            self._start(call)
            if outcome:
                self._ready.add_live(partial(self.returned, call.id.number, outcome))

    def returned(self, number: int, outcome: Outcome) -> None:
        if number in self._ahead.calls:
            if self._ahead.returned(number, outcome):
                self._start_begun()
            else:
                self._slots.add("agent", self._open[number].waiter.place, number, None)
            return
        if not self._stop_running(number):
            return  # it was cancelled, and the revocation returns its outcome
        entry = self._open[number]
        if outcome.status == "held":
            self._outbox.emit(CallRequeued(outcome.hold.code if outcome.hold else None, call=number))
            self._slots.add(entry.kind, entry.waiter.place, number, entry.tree)
        else:
            if entry.kind == "agent" and entry.started_at is not None:
                self._ahead.note_end(self._outbox.now - entry.started_at)
            self._ledger.add_live(self._close(number), outcome := self._read(outcome))
            if entry.kind == "sync" and outcome.status == "succeeded":
                self.trees.note_dropped([each["key"] for each in outcome.value["stale"] if each.get("isNew")])
            self._deliver(entry, outcome)

    def is_open(self, number: int) -> bool:
        return number in self._open

    def skip(self, number: int) -> None:
        self._cancel(number, skip=True)

    def restart(self, number: int) -> bool:
        """Restarts an agent call from the beginning, if it has begun. It keeps its number and what it has spent."""
        entry = self._open.get(number)
        if entry is None or entry.kind != "agent" or entry.started_at is None or entry.is_restarting:
            return entry is not None and entry.is_restarting
        entry.is_restarting = True
        if self._stop_running(number):
            self._outbox.commands.append(CancelCall(number))
        else:
            self._slots.remove(entry.kind, number)
        self._to_revoke.append((entry, partial(self._queue_restarted, entry)))
        return True

    def _queue_restarted(self, entry: OpenCall, _: Outcome) -> None:
        if (number := entry.call.id.number) in self._open:
            entry.call, entry.is_restarting = replace(entry.call, restarts=entry.call.restarts + 1), False
            self._outbox.emit(CallRestarted(call=number))
            self._slots.add(entry.kind, entry.waiter.place, number, entry.tree)

    def _stop_running(self, number: int) -> bool:
        if was_running := self._running.pop(number, None) is not None:
            self._slots.running[self._open[number].kind] -= 1
            if self._ahead.calls:  # a result may be waiting for the slot, and `dispatch` comes too late to deliver it
                self._ready.add_live(self._start_begun)
        return was_running

    def _close(self, number: int) -> OpenCall:
        entry = self._open.pop(number)
        self._agents_open -= entry.kind == "agent"
        if entry.tree:
            entry.tree.open_calls.discard(number)
        if entry.thread is not None:
            self._threads.close(entry.thread)
        return entry

    def _cancel(self, number: int, *, skip: bool = False) -> None:
        if number not in self._open:
            return
        if self._stop_running(number) or self._ahead.remove(number):
            self._outbox.commands.append(CancelCall(number))
        if (entry := self._close(number)).was_sent:
            self._to_revoke.append((entry, partial(self._end_cancelled, entry, skip=skip)))
        else:
            self._end_cancelled(entry, Outcome("cancelled"), skip=skip)

    def _revoked(self, revoked: list[tuple[OpenCall, Callable[[Outcome], None]]], result: Json) -> None:
        for (_, then), outcome in zip(revoked, from_plain(result, list[Outcome]), strict=True):
            then(outcome)

    def _end_cancelled(self, entry: OpenCall, outcome: Outcome, *, skip: bool) -> None:
        # A call that won the race and succeeded is recorded as such, so that a resume reuses it.
        status = "skipped" if skip else "succeeded" if outcome.status == "succeeded" else "cancelled"
        self._ledger.add_live(entry, msgspec.structs.replace(outcome, status=status, failure=None))
        if skip:
            self._ready.add_immediate(partial(self._answer, entry.waiter, {"value": None}))

    def _settle_reused(self, number: int, reused: Reused) -> None:
        if number in self._open:
            reused = replace(reused, outcome=self._read(reused.outcome))
            self._ledger.add_reused(entry := self._close(number), reused)
            self._deliver(entry, reused.outcome)

    def _deliver(self, entry: OpenCall, outcome: Outcome) -> None:
        failure = outcome.failure
        if failure is None or (failure.code in _GIVE_NULL and not self._is_bb(entry.waiter)):
            self._answer(entry.waiter, {"value": outcome.value})
        else:
            message = rejection(RunError(failure.code, failure.message), recorded=True)
            if outcome.error_type:
                message["error"]["type"] = outcome.error_type
            self._answer(entry.waiter, message)

    def _is_bb(self, waiter: Waiter) -> bool:
        """Whether the caller uses the BB dialect. A child under .bb/ does, whichever script calls it."""
        frame = waiter.frame
        return self._plan.options.dialect == "bb" or (frame.caller is not None and frame.script.is_under_bb)

    def _refuse_at_limit(self, waiter: Waiter) -> None:
        if not self._totals.hit_agent_limit:
            self._totals.hit_agent_limit = True
            self._outbox.emit(ScriptFailed("agent()", self._agent_limit_error()))
        self._refuse(waiter, self._agent_limit_error())

    def _refuse(self, waiter: Waiter, error: RunError) -> None:
        refused = replace(waiter, refusals=waiter.refusals + 1)
        self._ready.add_immediate(partial(self._answer, refused, rejection(error, recorded=True)))
