"""A whole run in this process, with no server, model, command or clock. A function gives each call's outcome."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from perdure.agent.output import structured_output
from perdure.common.errors import Refused
from perdure.common.values import Json, JsonObject, to_plain
from perdure.model.calls import AgentTask, AskTask, Call, CallFailed, Failure, Outcome, Usage
from perdure.model.commands import (
    ArchivedTrees,
    ArchiveTrees,
    CancelCall,
    CancelEffect,
    CheckQuestion,
    CheckValue,
    Effect,
    ListMerged,
    LoadChild,
    RevokeCalls,
    Sleep,
    StartEffect,
)
from perdure.model.events import (
    CallEnded,
    CallQueued,
    Event,
    QuestionAsked,
)
from perdure.model.inputs import Answered, Began, CallReturned, EffectDone, Input, Skip
from perdure.model.plan import Checkout, Plan
from perdure.model.summary import Summary
from perdure.planning import effects
from perdure.planning.planner import make_plan
from perdure.planning.project import project_at
from perdure.planning.requests import read_request
from perdure.replay.core.questions import STUB_ANSWER
from perdure.replay.core.run import Run
from perdure.settings.config import Config
from perdure.simulation import stubs

_MOST_ROUNDS = 20_000


@dataclass(frozen=True)
class Question:
    number: int
    label: str
    phase: str | None
    task: AskTask


Answerer = Callable[[Call | Question], Outcome]


def simulation_plan(plain: JsonObject) -> Plan:
    """With every grant, and as if in a repository."""
    request = read_request({"allow_exec": True, "network": True, **plain})
    workspace = Path(request.options.workspace).resolve()
    with project_at(workspace, None) as project:
        request = replace(request, options=replace(request.options, workspace=str(workspace)))
        plan = make_plan("rehearsal", "rehearsal", request, project, Config())
    return replace(plan, checkout=Checkout(str(workspace), "0" * 40))


def stub_outcome(call: Call | Question) -> Outcome:
    if isinstance(call, Call):
        return Outcome("succeeded", stubs.stub_answer(call))
    if call.task.default or call.task.schema is None:
        return Outcome("succeeded", (*call.task.default, STUB_ANSWER)[0])
    return Outcome("succeeded", effects.check_question(CheckQuestion(call.task.schema, ()))["sample"])


class Simulation:
    """Calls end in the order in which they began, or in one drawn from `seed`. Timers fire when no call is left."""

    def __init__(self, plan: Plan, answer: Answerer, *, seed: int | None = None, tokens: int = 0) -> None:
        self.events: list[Event] = []
        self._run, self._answer, self._tokens = Run(plan), answer, tokens
        self._random = None if seed is None else random.Random(seed)
        self._open: dict[int, Call | Question] = {}
        self._effects: dict[int, Effect] = {}
        self._unanswered: dict[int, CallQueued] = {}
        self._now, self._spent, self._rounds = 0.0, 0, 0
        self._most_rounds = _MOST_ROUNDS + 10 * plan.options.max_agents

    def finish(self) -> Summary:
        self._send(Began())
        while not self._run.has_ended:
            self._rounds += 1
            if self._rounds > self._most_rounds:  # no limit of a run bounds its commands and timers
                raise Refused(f"The script has not ended after {self._most_rounds:,} steps. Look for an endless loop.")
            timers = {key: effect.until for key, effect in self._effects.items() if isinstance(effect, Sleep)}
            if effect := next((key for key in self._effects if key not in timers), None):
                result = simulate_effect(self._effects.pop(effect), self._run.plan)
                self._send(EffectDone(effect, to_plain(result)))
            elif self._open:
                self._settle(
                    self._open.pop(self._random.choice([*self._open]) if self._random else next(iter(self._open)))
                )
            else:
                self._fire(min(timers, key=timers.__getitem__), min(timers.values()))
        return self._run.summary()

    def _send(self, message: Input) -> None:
        commands, events = self._run.apply(message, self._now)
        self.events += events
        for command in commands:
            match command:
                case Call():
                    self._open[command.id.number] = command
                case StartEffect(key, effect):
                    self._effects[key] = effect
                case CancelCall(number):
                    self._open.pop(number, None)
                case CancelEffect(key):
                    self._effects.pop(key, None)
        for event in events:
            match event:
                case CallQueued(kind="ask", call=number):
                    self._unanswered[number] = event
                case QuestionAsked(number) if task := self._run.questions.posted.get(number):
                    queued = self._unanswered.pop(number)
                    self._open[number] = Question(number, queued.label, queued.phase, task)
                case CallEnded(call=number):
                    self._open.pop(number, None)

    def _settle(self, call: Call | Question) -> None:
        if isinstance(call, Call):
            return self._send(CallReturned(call.id.number, self._outcome(call)))
        outcome = self._answer(call)
        is_answered = outcome.status == "succeeded"
        return self._send(Answered(call.number, outcome.value) if is_answered else Skip(call.number))

    def _outcome(self, call: Call) -> Outcome:
        if not isinstance(call.task, AgentTask):
            return self._answer(call)
        if call.token_ceiling is not None and self._spent >= call.token_ceiling:
            return Outcome("failed", failure=Failure("budget", "The run has spent its output tokens. Raise --budget."))
        try:
            if call.task.schema is not None:
                structured_output(call.task.schema)
        except CallFailed as failed:
            return Outcome("failed", failure=failed.failure)
        self._spent += self._tokens
        return msgspec.structs.replace(self._answer(call), usage=Usage(output_tokens=self._tokens, requests=1))

    def _fire(self, timer: int, until: float) -> None:
        self._now = max(self._now, until)
        del self._effects[timer]
        self._send(EffectDone(timer))


def simulate_effect(effect: Effect, plan: Plan) -> Json:
    match effect:
        case LoadChild(_, reference):
            return effects.load_child(reference, plan)
        case CheckValue():
            return effects.faults_in(effect)
        case CheckQuestion():
            return effects.check_question(effect)
        case ListMerged():
            return {"value": []}
        case ArchiveTrees():
            return ArchivedTrees()
        case RevokeCalls(_, numbers):
            return [Outcome("cancelled") for _ in numbers]
    return None
