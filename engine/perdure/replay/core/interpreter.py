"""Steps a run's scripts and routes their requests: calls, timers, children and progress."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from perdure.common.text import size_in_words
from perdure.common.values import Json, JsonObject, from_plain, parse_json, parse_value
from perdure.model.calls import CALL_KINDS, CallFailed
from perdure.model.commands import (
    AboutMigration,
    BranchEffect,
    CheckValue,
    DiscardTrees,
    DropUnits,
    ListCommits,
    ListMerged,
    ListUnitCommits,
    LoadChild,
    LoadedChild,
    Sleep,
)
from perdure.model.events import Checkpointed, PhaseBegan, ScriptFailed, TimerFired
from perdure.model.options import MAX_WAIT_SECONDS
from perdure.model.plan import Plan
from perdure.model.summary import RunError
from perdure.model.units import UNIT_STATES
from perdure.replay.core.frames import Frame, Place, StepGuard, Waiter, rejection
from perdure.replay.core.outbox import Outbox
from perdure.replay.core.questions import Questions
from perdure.replay.core.ready_queue import ReadyQueue
from perdure.replay.core.rebuild_cost import RebuildCost
from perdure.replay.core.reuse import Reuse
from perdure.replay.core.scheduler import Scheduler
from perdure.script.parsed import Reference, Script
from perdure.script.vm import CPU_SECONDS, MEMORY_BYTES, CpuAllowance, OutOfMemory, OutOfTime, Vm

_QUEUED_REQUESTS = (*CALL_KINDS, "merged", "drop", "commits", "about", "discard", "ask", "timer", "workflow")

_OUT_OF_TIME = RunError(
    "cpu_limit",
    f"The script used more than its limit of {CPU_SECONDS:g} s of CPU between two awaits. Look for an endless loop.",
)
_OUT_OF_MEMORY = RunError(
    "memory_limit",
    f"The script used more than its limit of {size_in_words(MEMORY_BYTES)} of memory. Have it keep less.",
)
_STUCK = RunError(
    "stuck", "The script awaits a promise that nothing can settle. Look for a Promise that is never resolved."
)


@dataclass(frozen=True)
class Continuation:
    args_json: str | None


class Interpreter:
    def __init__(
        self,
        plan: Plan,
        reuse: Reuse,
        outbox: Outbox,
        ready: ReadyQueue,
        guard: StepGuard,
        cost: RebuildCost,
        end: Callable[[Json, RunError | None], None],
    ) -> None:
        self.scheduler = Scheduler(plan, reuse, outbox, ready, self._answer, cost.read)
        self.questions = Questions(plan, reuse, outbox, ready, self._answer, partial(end, None))
        self._plan, self._reuse, self._outbox, self._ready, self._guard = plan, reuse, outbox, ready, guard
        self._end = end
        self._frames: dict[Frame, None] = {}
        self._children = {child.reference: child.script for child in plan.children}
        self._loading: dict[Reference, list[Callable[[LoadedChild], None]]] = {}
        self._totals = outbox.totals
        self.continuation: Continuation | None = None
        """What the script has asked of `continueWith`, once its args have been checked."""

    @property
    def has_finished(self) -> bool:
        return not self._frames

    def begin(self) -> None:
        self._start(Frame(self._plan.script, caller=None), self._totals.args_json, phase=None, place=())

    def close(self) -> None:
        for frame in list(self._frames):
            self._close(frame)

    def stuck_error(self) -> RunError:
        """Returns the error for an unfinished script with nothing to wait for.

        Memory may be the cause, because QuickJS drops continuations when it runs out.
        """
        is_full = any(frame.vm and frame.vm.is_nearly_full() for frame in self._frames)
        return _OUT_OF_MEMORY if is_full else _STUCK

    # Stepping

    def _start(self, frame: Frame, args_json: str | None, phase: str | None, place: Place) -> None:
        options = self._plan.options
        self._totals.frames += 1
        checkpoint = self._totals.fold.head.checkpoint if self._totals.continuations else None
        config = {
            "frame": self._totals.frames,
            "branch": options.branch,
            "phase": phase,
            "budget": options.budget,
            "maxItems": options.max_items,
            "maxAgentCalls": options.max_agents,
            "maxConcurrentAgents": options.concurrency,
            "maxTimerMs": 1000 * MAX_WAIT_SECONDS,
            "flags": self._plan.flags,
            "stub": options.stub,
            "unattended": options.unattended,
            "trusted": bool(options.trusted_network or options.trusted_env),
            "isChild": frame.caller is not None,
            "lastCheckpoint": self._plan.last_checkpoint if checkpoint is None else checkpoint,
            "unitStates": UNIT_STATES,
        }
        frame.vm = Vm(frame.script, config)
        self._frames[frame] = None
        self._step(
            Waiter(frame, 0, place), frame.vm.start, {} if args_json is None else {"args": parse_json(args_json)}
        )

    def _answer(self, waiter: Waiter, message: JsonObject) -> None:
        waiter.frame.cancellers.pop(waiter.request_id, None)
        if waiter.frame.vm is None:
            return
        # A loop that catches the refusal would never end.
        if waiter.refusals > self._plan.options.max_items and "error" in message:
            self._end(None, RunError(message["error"]["code"], message["error"]["message"]))
        else:
            self._step(waiter, waiter.frame.vm.settle, {"id": waiter.request_id, **message})

    def _step(
        self, cause: Waiter, enter: Callable[[JsonObject, CpuAllowance], list[JsonObject]], message: JsonObject
    ) -> None:
        self._totals.steps += 1
        try:
            requests = enter(
                {**message, "counters": self.scheduler.counters()}, self._guard.allowance(self._totals.steps)
            )
        except (OutOfTime, OutOfMemory) as limit:
            self._guard.overran(self._totals.steps, limit)
            error = _OUT_OF_TIME if isinstance(limit, OutOfTime) else _OUT_OF_MEMORY
            return self._end(None, replace(error, message=f"{cause.frame.script.path}: {error.message}"))

        # Calls that follow from a result take its place in the queue, so items finish before new ones start.
        fans_out = sum(request["type"] in _QUEUED_REQUESTS for request in requests) > 1
        is_alone = len(self._frames) == 1 and not cause.frame.cancellers
        place = () if is_alone else cause.place
        for request in requests:
            if cause.frame.vm is None:
                break
            request_id = request.get("id", 0)
            self._route(
                request, Waiter(cause.frame, request_id, (*place, request_id) if fans_out else place, cause.refusals)
            )
        return None

    def _route(self, request: JsonObject, waiter: Waiter) -> None:
        frame = waiter.frame
        match request["type"]:
            case kind if kind in CALL_KINDS:
                self.scheduler.submit(kind, request, waiter)
            case "ask":
                self.questions.submit(request, waiter)
            case "worktree":
                self.scheduler.trees.declare(request)
            case "merged":
                self._on_branch((ListUnitCommits if request.get("details") else ListMerged)(self._plan.key), waiter)
            case "drop":
                self.scheduler.trees.note_dropped(request["keys"])
                self._on_branch(DropUnits(self._plan.key, tuple(request["keys"])), waiter)
            case "commits":
                self._on_branch(ListCommits(self._plan.key, request["upstream"]), waiter)
            case "about":
                self._on_branch(AboutMigration(self._plan.key, request.get("value")), waiter)
            case "discard":
                self._discard(request["tree"], waiter)
            case "continue":
                self._continue(frame, request.get("args"))
            case "unit":
                self.scheduler.units.report(request)
            case "checkpoint":
                self._checkpoint(request["value"])
            case "timer":
                self._set_timer(request["ms"], waiter)
            case "clear":
                frame.cancellers.pop(waiter.request_id, lambda: None)()
            case "workflow":
                self._call_child(request, waiter)
            case "phase":
                self._outbox.emit(PhaseBegan(request["title"]))
            case "log":
                self._outbox.log(request["level"], request["message"])
            case "dropped" if request["recorded"]:
                self._outbox.log("warning", f"{request['where']} gives null: {request['error']['message']}")
            case "dropped":
                self._outbox.emit(ScriptFailed(request["where"], frame.error_from(request["error"])))
            case "threw":
                self._finish(frame, frame.error_from(request["error"]), recorded=request["recorded"])
            case "returned":
                self._returned(frame, request.get("value"))
            case unknown:
                raise AssertionError(f"The prelude sent a request that has no route: {unknown}")

    def _close(self, frame: Frame) -> None:
        frame.vm = None
        self._frames.pop(frame, None)
        cancellers, frame.cancellers = frame.cancellers, {}
        for cancel in cancellers.values():
            cancel()

    def _checkpoint(self, value_json: str) -> None:
        try:
            self._outbox.emit(Checkpointed(parse_value(value_json)))
        except ValueError as error:
            fault = RunError("invalid_result", f"The checkpoint cannot be kept: {error}.")
            self._outbox.emit(ScriptFailed("checkpoint()", fault))

    def _on_branch(self, effect: BranchEffect, waiter: Waiter) -> None:
        def done(found: JsonObject) -> None:
            error = RunError(found.get("code", "no_repository"), found["fault"]) if "fault" in found else None
            if isinstance(effect, ListMerged | ListUnitCommits | DropUnits):
                keys = (each if isinstance(each, str) else each["key"] for each in found.get("value", ()))
                self.scheduler.units.note_on_branch(keys)
            self._answer(waiter, rejection(error, recorded=False) if error else found)

        effect_id = self._outbox.start_effect(effect, done)
        waiter.frame.cancellers[waiter.request_id] = partial(self._outbox.cancel_effect, effect_id)

    def _discard(self, tree_id: str, waiter: Waiter) -> None:
        try:
            self._on_branch(DiscardTrees(self._plan.key, self.scheduler.trees.forget_scratch(tree_id)), waiter)
        except CallFailed as error:
            refusal = rejection(RunError(error.failure.code, error.failure.message), recorded=False)
            self._ready.add_immediate(partial(self._answer, waiter, refusal))

    # Ending

    def _continue(self, frame: Frame, args_json: str | None) -> None:
        def checked(fault: RunError | None) -> None:
            if fault:
                return self._end(None, fault)
            self.continuation = Continuation(args_json)
            if scratch := self.scheduler.trees.forget_scratch():
                self._outbox.start_effect(DiscardTrees(self._plan.key, scratch), lambda _: None)
            return None

        try:
            args = {} if args_json is None else parse_value(args_json)
        except ValueError as error:
            return self._finish(frame, RunError("invalid_args", f"continueWith() cannot pass this on: {error}."))
        self._close(frame)
        return self._check("args", frame.script.meta.input_schema, args, checked)

    def _returned(self, frame: Frame, value_json: str | None) -> None:
        try:
            returned = {} if value_json is None else {"value": parse_value(value_json)}
        except ValueError as error:
            return self._finish(frame, RunError("invalid_result", f"The result cannot be kept: {error}. Return less."))
        self._close(frame)
        schema = frame.script.meta.output_schema
        self._check("result", schema, returned.get("value"), lambda fault: self._finish(frame, fault or returned))
        return None

    def _finish(self, frame: Frame, ending: RunError | JsonObject, *, recorded: bool = False) -> None:
        self._close(frame)
        if frame.caller:
            message = rejection(ending, recorded=recorded) if isinstance(ending, RunError) else ending
            self._ready.add_immediate(partial(self._answer, frame.caller, message))
        elif isinstance(ending, RunError):
            self._end(None, ending)
        else:
            self._end(ending.get("value"), None)

    def _check(self, name: str, schema: Json, value: Json, then: Callable[[RunError | None], None]) -> None:
        def checked(faults: str | None) -> None:
            keyword = "outputSchema" if name == "result" else "inputSchema"
            then(RunError(f"invalid_{name}", f"meta.{keyword} is not met. {faults}") if faults else None)

        if schema is None:
            then(None)
        else:
            self._outbox.start_effect(CheckValue(name, schema, value), checked)

    # Timers

    def _set_timer(self, ms: int, waiter: Waiter) -> None:
        identity = self._reuse.identify(f"timer:{ms}")

        def fire(_: Json = None) -> None:
            if waiter.request_id in waiter.frame.cancellers:
                self._outbox.emit(TimerFired(identity))
                self._answer(replace(waiter, refusals=0), {})

        if (order := self._reuse.fired_timer(identity)) is not None:
            waiter.frame.cancellers[waiter.request_id] = lambda: None
            self._ready.add_reused(order, fire)
        else:
            effect_id = self._outbox.start_effect(Sleep(self._outbox.now + ms / 1000), fire)
            waiter.frame.cancellers[waiter.request_id] = partial(self._outbox.cancel_effect, effect_id)

    # Children

    def _call_child(self, request: JsonObject, waiter: Waiter) -> None:
        def refuse(error: RunError) -> None:
            self._ready.add_immediate(partial(self._answer, waiter, rejection(error, recorded=False)))

        def start(script: Script, fault: RunError | None) -> None:
            if fault:
                refuse(fault)
            elif waiter.frame.vm:
                child = Frame(script, caller=waiter)
                waiter.frame.cancellers[waiter.request_id] = partial(self._close, child)
                self._start(child, request.get("args"), request.get("phase"), waiter.place)

        def loaded(child: LoadedChild) -> None:
            if child.script is None:
                refuse(from_plain(child.error, RunError))
            else:
                self._check("args", child.script.meta.input_schema, args, partial(start, child.script))

        if waiter.frame.caller:
            return refuse(RunError("nested_workflow", "A child cannot call workflow(). Call it from the top script."))
        try:
            reference = Reference.from_argument(parse_value(request.get("reference", "null")))
            args = parse_value(request.get("args", "null"))
        except ValueError as error:
            return refuse(RunError("invalid_args", f"workflow() cannot pass this on: {error}."))
        if reference is None:
            return refuse(RunError("invalid_option", "workflow() needs a name, {scriptPath} or {script}.", "TypeError"))
        waiter.frame.cancellers[waiter.request_id] = lambda: None
        return self._load(reference, loaded)

    def _load(self, reference: Reference, then: Callable[[LoadedChild], None]) -> None:
        def arrived(result: Json) -> None:
            child = from_plain(result, LoadedChild)
            if child.script:
                self._children[reference] = child.script
            for waiting in self._loading.pop(reference):
                self._ready.add_immediate(partial(waiting, child))

        if reference in self._children:
            self._ready.add_immediate(partial(then, LoadedChild(self._children[reference])))
            return
        if reference not in self._loading:
            self._outbox.start_effect(LoadChild(self._plan.key, reference), arrived)
        self._loading.setdefault(reference, []).append(then)
