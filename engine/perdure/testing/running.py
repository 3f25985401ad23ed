"""`run_script`, and the object that it returns."""

import fnmatch
import random
from dataclasses import dataclass, replace
from typing import Unpack

from perdure.client.options import RunOptions
from perdure.common.errors import Refused
from perdure.common.values import AnyPath, Json
from perdure.model import calls
from perdure.model.events import Logged
from perdure.model.summary import RunError, Status, Summary
from perdure.planning.requests import plain_request
from perdure.simulation.in_process import Question, Simulation, simulation_plan
from perdure.testing.answers import AnswerBook, Answers, Call, described

_NOT_FOR_TESTS = ("repo", "config_ref", "resume", "stub")


@dataclass(frozen=True)
class Played:
    """The outcome of `run_script`."""

    summary: Summary
    """The run's summary, as `perdure status --json` prints it."""
    calls: list[Call]
    """The calls that were answered, in order of their numbers."""
    logs: list[str]
    """The lines that the run logged."""
    unused: list[str]
    """The keys of `answers` that matched no call."""

    @property
    def status(self) -> Status:
        """The run's final status, such as "completed" or "degraded"."""
        return self.summary.status

    @property
    def result(self) -> Json:
        """The value that the script returned."""
        return self.summary.result

    @property
    def error(self) -> RunError | None:
        """The error that failed the run, if any."""
        return self.summary.error

    def labelled(self, pattern: str) -> list[Call]:
        """Returns the calls whose label equals `pattern` or matches it as a glob."""
        return [call for call in self.calls if call.label == pattern or fnmatch.fnmatchcase(call.label, pattern)]


def run_script(
    path: AnyPath | None = None,
    /,
    *,
    answers: Answers | None = None,
    strict: bool = False,
    null_rate: float = 0.0,
    seed: int | None = None,
    tokens: int = 100,
    **options: Unpack[RunOptions],
) -> Played:
    """Runs a script to its end in this process, with the given answers in place of real calls.

    The script is the file at `path`, or else the option `name` or `script`. The other options are those of a run.

    `answers` maps labels and glob patterns to answers, or is a function that takes a Call and returns its answer. A
    call with no answer gets a sample, unless `strict` is true. `null_rate` is the fraction of agents that return null.
    `seed` chooses those agents, and shuffles the order in which calls finish. Each agent spends `tokens` of the budget.

    Raises Refused if the script or an option is invalid, and BadAnswer if an answer is.
    """
    if unusable := [name for name in _NOT_FOR_TESTS if options.get(name)]:
        raise Refused(f"run_script has no use for {unusable[0]}. Leave it out.")
    if not 0 <= null_rate <= 1:
        raise Refused(f"null_rate is {null_rate}. Give a share from 0 to 1.")
    book, dice, answered = AnswerBook(answers or {}, strict=strict), random.Random(seed or 0), []

    def answer(asked: calls.Call | Question) -> calls.Outcome:
        call = described(asked)
        outcome = (
            calls.Outcome("skipped")
            if call.kind == "agent" and dice.random() < null_rate
            else book.outcome(call, asked)
        )
        answered.append(replace(call, value=outcome.value))
        return outcome

    plan = simulation_plan(plain_request({**options, **({} if path is None else {"file": path})}))
    summary = (simulation := Simulation(plan, answer, seed=seed, tokens=tokens)).finish()
    logs = [event.message for event in simulation.events if isinstance(event, Logged)]
    return Played(summary, sorted(answered, key=lambda call: call.number), logs, book.unused)
