"""Simulates a whole run in this process, with no server, model, command or clock. A function answers each call."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import assert_never

import msgspec

from perdure.agent.output import structured_output
from perdure.common.errors import Refused
from perdure.common.values import Json, JsonObject, to_plain
from perdure.model.calls import AgentTask, AskTask, Call, CallFailed, Earlier, Failure, Outcome, Usage
from perdure.model.commands import (
    AboutMigration,
    ArchivedTrees,
    ArchiveTrees,
    CancelCall,
    CancelEffect,
    CheckQuestion,
    CheckValue,
    Command,
    DiscardTrees,
    DropUnits,
    Effect,
    ListCommits,
    ListMerged,
    ListUnitCommits,
    LoadChild,
    RevokeCalls,
    Sleep,
    StartEffect,
    YieldTask,
)
from perdure.model.events import CallEnded, CallQueued, Event, QuestionAsked
from perdure.model.inputs import Answered, Began, CallReturned, EffectDone, Input, Skip
from perdure.model.plan import Checkout, Plan, PlanFlag
from perdure.model.summary import Summary
from perdure.planning import effects
from perdure.planning.planner import make_plan
from perdure.planning.project import project_at
from perdure.planning.requests import read_request
from perdure.replay.core.frames import StepGuard
from perdure.replay.core.questions import STUB_ANSWER
from perdure.replay.core.run import Run
from perdure.settings.config import Config
from perdure.simulation import stubs

_MOST_STEPS = 20_000


@dataclass(frozen=True)
class Question:
    number: int
    label: str
    phase: str | None
    task: AskTask


Answerer = Callable[[Call | Question], Outcome]


def simulation_plan(plain: JsonObject) -> Plan:
    """Returns a plan that may run commands and activities and use the network, in what it takes for a repository."""
    request = read_request({"allow_exec": True, "network": True, "allow_activity": ["*"], **plain})
    workspace = Path(request.options.workspace).resolve()
    with project_at(workspace, None, "permissions") as project:
        request = replace(request, options=replace(request.options, workspace=str(workspace)))
        plan = make_plan("rehearsal", "rehearsal", request, project, Config())
    flags = tuple(flag for flag in plan.flags if flag != PlanFlag.SEND_AHEAD)  # no worker is there to hold calls back
    return replace(plan, checkout=Checkout(str(workspace), "0" * 40), flags=flags)


def stub_outcome(call: Call | Question) -> Outcome:
    if isinstance(call, Call):
        return Outcome("succeeded", stubs.stub_answer(call))
    if call.task.default or call.task.schema is None:
        return Outcome("succeeded", (*call.task.default, STUB_ANSWER)[0])
    return Outcome("succeeded", effects.check_question(CheckQuestion(call.task.schema, ()))["sample"])


class Simulation:
    """Drives a run as the workflow does, one result at a time.

    Calls finish in the order in which they started, or are shuffled by `seed`. Timers fire only when no call is open.
    """

    def __init__(
        self,
        plan: Plan,
        answer: Answerer,
        *,
        seed: int | None = None,
        tokens: int = 0,
        earlier: Sequence[Earlier] = (),
        guard: StepGuard | None = None,
    ) -> None:
        self.run, self.now = Run(plan, earlier, guard), 0.0
        self.events: list[Event] = []
        self.open_calls: dict[int, Call | Question] = {}
        self.open_effects: dict[int, StartEffect] = {}
        self._answer, self._tokens, self._spent = answer, tokens, 0
        self._random = None if seed is None else random.Random(seed)
        self._unanswered: dict[int, CallQueued] = {}
        self._merged: dict[str, JsonObject] = {}
        """The simulated branch: what `perdure.merged({ details: true })` says of each key."""
        self._changed: dict[str, Json] = {}
        self.send(Began())

    def finish(self) -> Summary:
        most_steps, steps = _MOST_STEPS + 10 * self.run.plan.options.max_agents, 0
        while not self.run.has_ended:
            if (steps := steps + 1) > most_steps:  # a run's own limits do not bound its commands and timers
                raise Refused(f"The script has not ended after {most_steps:,} steps. Look for an endless loop.")
            self.step()
        return self.run.summary()

    def step(self) -> None:
        """Completes one open call, question or effect."""
        match pending := self._next():
            case StartEffect(effect_id, effect):
                del self.open_effects[effect_id]
                self.now = max(self.now, _due(pending))
                self.send(EffectDone(effect_id, to_plain(self._effect_result(effect))))
            case Call():
                del self.open_calls[pending.id.number]
                self.send(CallReturned(pending.id.number, self._outcome(pending)))
            case Question(number):
                del self.open_calls[number]
                outcome = self._answer(pending)
                self.send(Answered(number, outcome.value) if outcome.status == "succeeded" else Skip(number))

    def send(self, message: Input) -> tuple[list[Command], list[Event]]:
        commands, events = self.run.apply(message, self.now)
        self.events += events
        for command in commands:
            match command:
                case Call():
                    self.open_calls[command.id.number] = command
                case StartEffect():
                    self.open_effects[command.id] = command
                case CancelCall(number):
                    self.open_calls.pop(number, None)
                case CancelEffect(effect_id):
                    self.open_effects.pop(effect_id, None)
                case _:
                    assert_never(command)
        for event in events:
            match event:
                case CallQueued(kind="ask", call=number):
                    self._unanswered[number] = event
                case QuestionAsked(number) if task := self.run.questions.posted.get(number):
                    queued = self._unanswered.pop(number)
                    self.open_calls[number] = Question(number, queued.label, queued.phase, task)
                case CallEnded(call=number):
                    self.open_calls.pop(number, None)
        return commands, events

    def _next(self) -> Call | Question | StartEffect:
        effect = min(self.open_effects.values(), key=_due, default=None)
        if effect and not (self.open_calls and isinstance(effect.effect, Sleep)):
            return effect
        return (
            self._random.choice([*self.open_calls.values()]) if self._random else next(iter(self.open_calls.values()))
        )

    def _outcome(self, call: Call) -> Outcome:
        if not isinstance(call.task, AgentTask):
            self._note_on_branch(call, outcome := self._answer(call))
            return outcome
        if call.token_ceiling is not None and self._spent >= call.token_ceiling:
            return Outcome("failed", failure=Failure("budget", "The run has spent its output tokens. Raise --budget."))
        try:
            if call.task.schema is not None:
                structured_output(call.task.schema)
        except CallFailed as failed:
            return Outcome("failed", failure=failed.failure)
        self._spent += self._tokens
        return msgspec.structs.replace(self._answer(call), usage=Usage(output_tokens=self._tokens, requests=1))

    def _note_on_branch(self, call: Call, outcome: Outcome) -> None:
        if not (call.tree and outcome.value and (key := call.tree.key) is not None):
            return
        if call.task.kind == "diff":
            self._changed[key] = outcome.value["files"]
        elif call.task.kind == "merge" and outcome.value["merged"]:
            self._merged[key] = {"key": key, "commit": outcome.value["commit"], "files": self._changed.get(key, [])}

    def _effect_result(self, effect: Effect) -> Json:
        match effect:
            case LoadChild(_, reference):
                return effects.load_child(reference, self.run.plan)
            case CheckValue():
                return effects.faults_in(effect)
            case CheckQuestion():
                return effects.check_question(effect)
            case ListMerged():
                return {"value": list(self._merged)}
            case ListUnitCommits():
                return {"value": list(self._merged.values())}
            case DropUnits(_, keys):
                return {"value": [key for key in keys if self._merged.pop(key, None)]}
            case ListCommits() | AboutMigration() | DiscardTrees():
                return {"value": stubs.stub_value(effect)}
            case ArchiveTrees():
                return ArchivedTrees()
            case RevokeCalls(_, numbers):
                return [Outcome("cancelled") for _ in numbers]
            case Sleep() | YieldTask():
                return None
            case _:
                assert_never(effect)


def _due(command: StartEffect) -> float:
    """Returns when a timer fires. Any other effect is due before all timers."""
    return command.effect.until if isinstance(command.effect, Sleep) else -1
