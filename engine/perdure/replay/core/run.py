"""One run, from its first input to its summary. The same inputs always produce the same commands and events."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import assert_never

from perdure.common.text import counted
from perdure.common.values import Json, from_plain
from perdure.model.calls import Controls, Earlier, Hold, Usage
from perdure.model.commands import ArchivedTrees, ArchiveTrees, Command, RevokeCalls, Sleep, StartEffect, YieldTask
from perdure.model.events import (
    Event,
    RunContinued,
    RunEnded,
    RunPaused,
    RunStarted,
    RunUnpaused,
    RunWaiting,
    ScriptFailed,
    ScriptRestarted,
    TreesKept,
)
from perdure.model.inputs import (
    Answered,
    Began,
    CallReturned,
    EffectDone,
    Ignored,
    Input,
    Pause,
    Restart,
    Skip,
    Stop,
    Unpause,
)
from perdure.model.plan import Plan, PlanFlag
from perdure.model.summary import IgnoredSignal, RunError, StartedCall, Status, Summary
from perdure.model.units import UNFINISHED_STATES, Unit
from perdure.replay.core.findings import is_finding, value_at
from perdure.replay.core.frames import StepGuard, UnrecordedGuard
from perdure.replay.core.interpreter import Interpreter
from perdure.replay.core.outbox import Outbox
from perdure.replay.core.ready_queue import ReadyQueue
from perdure.replay.core.rebuild_cost import RebuildCost
from perdure.replay.core.reuse import Reuse, indexed
from perdure.replay.core.totals import Totals

_ACTIONS_BETWEEN_YIELDS = 500


@dataclass(frozen=True)
class _Ending:
    status: Status
    result: Json = None
    error: RunError | None = None


def _no_blob(digest: str) -> bytes:
    raise LookupError(f"The run was given no way to read the blob {digest}.")


class Run:
    def __init__(
        self,
        plan: Plan,
        earlier: Sequence[Earlier] = (),
        guard: StepGuard | None = None,
        carried: Totals | None = None,
        load: Callable[[str], bytes] = _no_blob,
    ) -> None:
        """`load` returns the blob that has a given digest. A blob never changes, so this is as good as an input."""
        self.plan, self._earlier, self._load = plan, indexed(earlier), load
        self.has_ended = False
        self.carried = carried
        """The totals as of the last `continueWith`. With them, a rebuild needs only the inputs that came later."""
        self._guard = guard or UnrecordedGuard()
        self._is_waiting = False
        self._has_archived_trees = False
        self._ending: _Ending | None = None
        self._yielding: int | None = None
        self._set_up()
        self._outbox.commands.clear()  # a driver takes them from `open_commands`, as it does for a run that it takes over

    def _set_up(self) -> None:
        """Makes every part that lasts only as long as the script."""
        plan, carried = self.plan, self.carried
        self._totals = carried.copy() if carried else Totals.at_start(plan)
        self._fold, self._outbox, self._ready = self._totals.fold, Outbox(self._totals), ReadyQueue()
        progress = self._totals.reuse
        is_resumed = plan.options.resume is not None and (carried is None or progress is not None)
        self._earlier = self._earlier if carried is None or progress else {}
        self._reuse = Reuse(self._earlier, plan.options, self._load, is_resumed=is_resumed, progress=progress)
        self._cost = RebuildCost(plan, self._outbox, self._load)
        self._scripts = Interpreter(
            plan, self._reuse, self._outbox, self._ready, self._guard, self._cost, self._returned
        )
        self._calls, self.questions = self._scripts.scheduler, self._scripts.questions
        if carried:
            if carried.deadline is not None:
                self._outbox.expect(StartEffect(carried.deadline, self._until_timeout()), self._time_out)
            self._ready.add_immediate(self._begin_script)
            self._yield_task()  # or a script that only continues would never end its workflow task

    @property
    def controls(self) -> Controls:
        return self._totals.controls

    @property
    def is_ending(self) -> bool:
        return self._ending is not None

    @property
    def status(self) -> Status:
        return self._fold.head.status

    @property
    def ignored_signal(self) -> IgnoredSignal | None:
        return self._totals.ignored_signal

    def summary(self, open_usage: Mapping[int, Usage] | None = None) -> Summary:
        result = self._ending.result if self._ending and self.has_ended else None
        return replace(self._fold.summary(open_usage), result=result)

    def started_calls(self) -> Mapping[int, StartedCall]:
        """Returns the open calls that have been started, by number."""
        return self._fold.started

    def units(self) -> list[Unit]:
        return [Unit(key, tally.state, tally.note) for key, tally in self._totals.units.items() if tally.state]

    def open_phases(self, most: int) -> list[str]:
        """Returns the titles of up to `most` phases that have an open call."""
        return list(islice(self._fold.open_phases(), most))

    def open_commands(self) -> list[Command]:
        """Returns the commands that have no result yet. A run that is rebuilt from its inputs continues with these."""
        return [*self._calls.running_calls, *self._outbox.open_effects]

    def apply(self, message: Input, at: float) -> tuple[list[Command], list[Event]]:
        if self.has_ended:
            return [], []
        self._outbox.now = at
        self._receive(message)
        self._work()
        outbox = self._outbox
        given, outbox.commands, outbox.events = (outbox.commands, outbox.events), [], []
        return given

    def _receive(self, message: Input) -> None:
        match message:
            case Began():
                self._begin()
            case CallReturned(number, outcome):
                self._ready.add_live(partial(self._calls.returned, number, outcome))
                if outcome.hold:
                    self._held(outcome.hold)
            case EffectDone(effect_id, result) if effect_id in (self._yielding, self._totals.deadline):
                self._outbox.finish_effect(effect_id, result)
            case EffectDone(effect_id, result):
                self._ready.add_live(partial(self._outbox.finish_effect, effect_id, result))
            case Skip(number) if self._calls.is_open(number):
                self._calls.skip(number)
            case Skip(number) if self.questions.is_open(number):
                self.questions.skip(number)
            case Skip(number):
                self._ignore(f"skip {number}", self._why_not(number))
            case Restart(number):
                if not self._calls.restart(number):
                    self._ignore(f"restart {number}", self._why_not(number))
            case Ignored(signal, why):
                self._ignore(signal, why)
            case Answered(number, value):
                self._ready.add_live(partial(self.questions.take_answer, number, value))
            case Pause():
                self._pause("A person paused it.")
            case Unpause(max_cost):
                self._unpause(max_cost)
            case Stop():
                self._end(_Ending("stopped"))
            case _:
                assert_never(message)

    def _why_not(self, number: int) -> str:
        if self._calls.is_open(number) or self.questions.is_open(number):
            return f"Call {number} is not an agent that has begun."
        return f"Call {number} has ended." if 0 < number <= self._totals.calls else f"The run has no call {number}."

    def _ignore(self, signal: str, why: str) -> None:
        self._totals.ignored_signal = ignored = IgnoredSignal(self._outbox.now, f"Ignored the signal {signal}: {why}")
        if PlanFlag.INSPECTION in self.plan.flags:
            self._outbox.log("warning", ignored.message)

    def _work(self) -> None:
        for _ in range(_ACTIONS_BETWEEN_YIELDS):
            if not self._ready or self._yielding is not None:
                break
            self._ready.pop()()
            self._totals.actions += 1
            if (seconds := self._guard.seconds_if_yielding(self._totals.actions)) is not None:
                self._cost.add_cpu(seconds)
                self._yield_task()
            if self._cost.error and not self._scripts.has_finished:
                self._returned(None, self._cost.error)
        if self._ready:
            if PlanFlag.STORED_JOURNAL in self.plan.flags:  # an older run says that it waits until the work is done
                self._set_waiting(False)
            self._yield_task()
            return
        self._calls.dispatch()
        is_idle = (
            not self._calls.has_open_calls
            and self._outbox.count_effects(but=self._totals.deadline) == self.questions.timers
        )
        self._set_waiting(is_idle and bool(self.questions.posted))
        if is_idle and (continuation := self._scripts.continuation) and self._ending is None:
            self._continue(continuation.args_json)
        elif is_idle and not self.questions.posted:
            if self._ending is None:
                self._returned(None, self._scripts.stuck_error())
            self._finish()

    def _set_waiting(self, is_waiting: bool) -> None:
        if self.controls.paused:
            self._is_waiting = False
        elif is_waiting != self._is_waiting:
            self._is_waiting = is_waiting
            self._outbox.emit(RunWaiting() if is_waiting else RunContinued())

    def _yield_task(self) -> None:
        def resumed(_: Json) -> None:
            self._yielding = None

        if self._yielding is None:
            self._yielding = self._outbox.start_effect(YieldTask(), resumed)

    def _begin(self) -> None:
        plan, meta = self.plan, self.plan.script.meta
        self._totals.began = self._outbox.now
        self._outbox.emit(
            RunStarted(
                name=meta.name,
                description=meta.description,
                phases=[phase.title for phase in meta.phases],
                stub=plan.options.stub,
                resumed_from=plan.options.resume,
                schedule=plan.schedule,
                script_path=plan.script_path,
                ui_url=plan.ui_url,
                labels=plan.options.labels or None,
            )
        )
        for warning in plan.warnings:
            self._outbox.warn_once(warning)
        if plan.refusal is not None:
            return self._returned(None, RunError("refused", plan.refusal))
        if plan.options.timeout is not None:
            self._totals.deadline = self._outbox.start_effect(self._until_timeout(), self._time_out)
        return self._ready.add_immediate(self._begin_script)

    def _begin_script(self) -> None:
        if self._ending is None:
            self._scripts.begin()

    def _until_timeout(self) -> Sleep:
        return Sleep(self._totals.began + (self.plan.options.timeout or 0))

    def _time_out(self, _: Json) -> None:
        message = f"The run reached its limit of {self.plan.options.timeout:g} s. Raise it with --timeout."
        self._returned(None, RunError("timeout", message))

    def _continue(self, args_json: str | None) -> None:
        before, totals = self._outbox, self._totals
        is_catching_up = self.plan.reuse_carries_over and self._reuse.is_catching_up
        before.emit(ScriptRestarted(args_json, totals.calls, is_catching_up))
        self.carried = replace(
            totals,
            args_json=args_json,
            failures=totals.failures.remaining(),
            continuations=totals.continuations + 1,
            catch_ups=totals.catch_ups + is_catching_up,
            reuse=self._reuse.progress if is_catching_up else None,
        )
        self._set_up()
        self._outbox.commands[:0], self._outbox.events[:0] = before.commands, before.events

    # Pausing

    def _held(self, hold: Hold) -> None:
        if hold.code == "stopped":
            self._end(_Ending("stopped"))
        elif hold.code == "files_lost":
            self._outbox.warn_once(hold.message)
        elif hold.code in ("paused", "no_slot") or hold.controls_version < self.controls.version:
            return  # already known, or fixed since
        elif self.plan.options.unattended:
            self._returned(None, RunError(hold.code, hold.message))
        else:
            self._pause(hold.message, hold.code)

    def _pause(self, reason: str, cause: str = "paused") -> None:
        if not self.controls.paused and self._ending is None:
            self._totals.controls = replace(self.controls, version=self.controls.version + 1, paused=True)
            self._outbox.emit(RunPaused(reason, cause))

    def _unpause(self, max_cost: float | None) -> None:
        if self._ending is None:
            cap = self.controls.max_cost if max_cost is None else max_cost
            if cap is not None and (most := self.plan.cost_ceiling) is not None and cap > most:
                cap = most
                self._outbox.log("warning", f"The worker allows a run no more than --max-cost {most:g}.")
            self._totals.controls = Controls(self.controls.version + 1, paused=False, max_cost=cap)
            self._is_waiting = False
            self._outbox.emit(RunUnpaused(cap))

    # Ending

    def _returned(self, result: Json, error: RunError | None) -> None:
        self._end(_Ending("failed", error=error) if error else _Ending("completed", result))

    def _end(self, ending: _Ending) -> None:
        """Begins to end the run. It closes once its open calls have stopped."""
        if self._ending is not None:
            return
        self._ending = ending
        self._scripts.close()
        for command in self._outbox.open_effects:
            if not isinstance(command.effect, RevokeCalls | YieldTask):
                self._outbox.cancel_effect(command.id)

    def _finish(self) -> None:
        def archive(result: Json) -> None:
            done = from_plain(result, ArchivedTrees)
            self._outbox.emit(TreesKept(done.kept, done.bundle))
            for warning in done.warnings:
                self._outbox.warn_once(warning)
            for message in done.lost:
                self._outbox.emit(ScriptFailed("merge()", RunError("merge_lost", message)))
            if done.units is not None:
                self._calls.units.compare_with_branch(done.units)

        options = self.plan.options
        has_trees = options.repo is not None or (self._totals.used_trees and not options.stub)
        if has_trees and not self._has_archived_trees:
            self._has_archived_trees = True
            self._outbox.start_effect(ArchiveTrees(self.plan.key), archive)
        elif self._ending:
            self._close(self._ending)

    def _close(self, ending: _Ending) -> None:
        status, reason = ending.status, ending.error.message if ending.error else None
        units = self._fold.units
        left = [counted(count, f"{state} unit") for state in UNFINISHED_STATES if (count := units.get(state))]
        if status == "completed" and left:
            status, reason = "degraded", f"The script returned, and left {' and '.join(left)}."
        elif status == "completed" and self._totals.failures.remain:
            failures = self._fold.failure_count
            status, reason = "degraded", f"The script returned, after {counted(failures, 'failure')}."
        elif status == "stopped":
            reason = "It was stopped on request."
        if found := ending.status == "completed" and self._has_found(ending.result):
            reason = f"{reason or ''} --fail-on {self.plan.options.fail_on!r} found something.".lstrip()
        self._outbox.emit(RunEnded(status, reason, ending.error, found))
        self.has_ended = True

    def _has_found(self, result: Json) -> bool:
        if (pointer := self.plan.options.fail_on) is None:
            return False
        try:
            return is_finding(value_at(pointer, result))
        except LookupError:
            self._outbox.log("warning", f"The result has no {pointer}, so --fail-on found nothing. Check the pointer.")
            return False
