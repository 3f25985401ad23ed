"""A whole run in this process, with no server, model, command or clock. A function gives each call's outcome."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from perdure.agent.output import structured_output
from perdure.common.errors import Refused
from perdure.common.values import Json, JsonObject, to_plain
from perdure.local.config import Config
from perdure.run import messages
from perdure.run.calls import AgentTask, Call, CallFailed, Failure, Outcome, Usage
from perdure.run.options import read_request
from perdure.run.perdure_tasks import AskTask
from perdure.run.plan import Checkout, Plan
from perdure.run.questions import STUB_ANSWER
from perdure.run.state import Run
from perdure.run.summary import Summary
from perdure.worker import chores
from perdure.worker.planning import make_plan
from perdure.worker.project import project_at

_MOST_ROUNDS = 20_000


@dataclass(frozen=True)
class Question:
    number: int
    label: str
    phase: str | None
    task: AskTask


Answerer = Callable[[Call | Question], Outcome]


def rehearsal_plan(plain: JsonObject) -> Plan:
    """With every grant, and as if in a repository."""
    request = read_request({"allow_exec": True, "network": True, **plain})
    workspace = Path(request.options.workspace).resolve()
    with project_at(workspace, None) as project:
        request = replace(request, options=replace(request.options, workspace=str(workspace)))
        plan = make_plan("rehearsal", "rehearsal", request, project, Config())
    return replace(plan, checkout=Checkout(str(workspace), "0" * 40))


def stub_outcome(call: Call | Question) -> Outcome:
    if isinstance(call, Call):
        return Outcome("succeeded", chores.stub_answer(call))
    if call.task.default or call.task.schema is None:
        return Outcome("succeeded", (*call.task.default, STUB_ANSWER)[0])
    return Outcome("succeeded", chores.vetted(messages.VetQuestion(call.task.schema, ()))["sample"])


class Rehearsal:
    """Calls end in the order in which they began, or in one drawn from `seed`. Timers fire when no call is left."""

    def __init__(self, plan: Plan, answer: Answerer, *, seed: int | None = None, tokens: int = 0) -> None:
        self.events: list[JsonObject] = []
        self._run, self._answer, self._tokens = Run(plan), answer, tokens
        self._random = None if seed is None else random.Random(seed)
        self._open: dict[int, Call | Question] = {}
        self._errands: dict[int, messages.Chore] = {}
        self._unanswered: dict[int, JsonObject] = {}
        self._now, self._spent, self._rounds = 0.0, 0, 0
        self._most_rounds = _MOST_ROUNDS + 10 * plan.options.max_agents

    def finish(self) -> Summary:
        self._send(messages.Began())
        while not self._run.has_ended:
            self._rounds += 1
            if self._rounds > self._most_rounds:  # no limit of a run bounds its commands and timers
                raise Refused(f"The script has not ended after {self._most_rounds:,} steps. Look for an endless loop.")
            timers = {key: chore.until for key, chore in self._errands.items() if isinstance(chore, messages.Sleep)}
            if chore := next((key for key in self._errands if key not in timers), None):
                result = rehearse_chore(self._errands.pop(chore), self._run.plan)
                self._send(messages.ErrandDone(chore, to_plain(result)))
            elif self._open:
                self._settle(
                    self._open.pop(self._random.choice([*self._open]) if self._random else next(iter(self._open)))
                )
            else:
                self._fire(min(timers, key=timers.__getitem__), min(timers.values()))
        return self._run.summary()

    def _send(self, message: messages.Input) -> None:
        commands, events = self._run.apply(message, self._now)
        self.events += events
        for command in commands:
            match command:
                case Call():
                    self._open[command.id.number] = command
                case messages.Errand(key, chore):
                    self._errands[key] = chore
                case messages.DropCall(number):
                    self._open.pop(number, None)
                case messages.DropErrand(key):
                    self._errands.pop(key, None)
        for event in events:
            match event:
                case {"type": "call_queued", "kind": "ask", "call": number}:
                    self._unanswered[number] = event
                case {"type": "question", "call": number} if task := self._run.questions.posted.get(number):
                    queued = self._unanswered.pop(number)
                    self._open[number] = Question(number, queued["label"], queued.get("phase"), task)
                case {"type": "call_ended", "call": number}:
                    self._open.pop(number, None)

    def _settle(self, call: Call | Question) -> None:
        if isinstance(call, Call):
            return self._send(messages.CallReturned(call.id.number, self._outcome(call)))
        outcome = self._answer(call)
        is_answered = outcome.status == "succeeded"
        return self._send(messages.Answered(call.number, outcome.value) if is_answered else messages.Skip(call.number))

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
        del self._errands[timer]
        self._send(messages.ErrandDone(timer))


def rehearse_chore(chore: messages.Chore, plan: Plan) -> Json:
    match chore:
        case messages.LoadChild(_, reference):
            return chores.load_child(reference, plan)
        case messages.CheckValue():
            return chores.faults_in(chore)
        case messages.VetQuestion():
            return chores.vetted(chore)
        case messages.ListMerged():
            return {"value": []}
        case messages.PutTreesAway():
            return messages.TreesPutAway()
        case messages.RevokeCalls(_, numbers):
            return [Outcome("cancelled") for _ in numbers]
    return None
