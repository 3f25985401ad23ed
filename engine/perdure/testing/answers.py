"""The answers that a test supplies, and how each becomes a call's outcome."""

import fnmatch
import json
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from typing import Literal

from perdure.common.values import Json
from perdure.model import calls
from perdure.model.calls import CallKind
from perdure.script.schema import Schema
from perdure.simulation.in_process import Question, stub_outcome


@dataclass(frozen=True)
class Call:
    """One call that the script made: an agent, a command, a merge or a question, for example."""

    number: int
    """The call's number, counted from 1."""
    kind: Literal[CallKind, "ask"]
    """It is "agent", or the name of the member of `perdure` that was called, such as "exec" or "ask"."""
    label: str
    """The label that the keys of `answers` are matched against."""
    phase: str | None
    """The title of the phase that the call belongs to, if any."""
    prompt: str
    """The agent's prompt, the command, the merge's check or the question."""
    schema: Json = None
    """The JSON Schema that the answer must match, if any."""
    model: str | None = None
    """The agent's model. Like `effort` and `agent_type`, it is None for other kinds of call."""
    effort: str | None = None
    """The agent's reasoning effort, if one was set."""
    agent_type: str | None = None
    """The agent's type, if the script named one."""
    isolated: bool = False
    """Whether the agent is isolated in a worktree of its own."""
    worktree: str | None = None
    """The key of the call's worktree, or its name if it has no key."""
    value: Json = None
    """The answer that the script received. It is None until the call has been answered."""
    activity: str | None = None
    """The activity's name. Like `input` and `task_queue`, it is None for other kinds of call."""
    input: Json = None
    """The activity's input."""
    task_queue: str | None = None
    """The activity's task queue, if the script named one."""


@dataclass(frozen=True)
class Fail:
    """An answer that makes a call fail. The script receives null or an Error, as it would in a real run."""

    code: str = "schema_tries"
    """The failure's code, which decides whether the script receives null or an Error."""
    message: str = "The test had this call fail."
    """The failure's message."""
    type: str | None = None
    """The `type` of the script's Error, as an activity that fails gives it."""


class InTurn:
    """A series of answers, one for each matching call in order. The last is repeated for any further calls."""

    def __init__(self, first: object, *rest: object) -> None:
        self.answers = (first, *rest)


class _Sample(Enum):
    SAMPLE = "SAMPLE"


SAMPLE = _Sample.SAMPLE
"""The sample answer that `--stub` would return."""

Answers = Mapping[str, object] | Callable[[Call], object]
"""A mapping from labels or glob patterns to answers, or a function that returns a call's answer."""


class BadAnswer(AssertionError):
    """Raised if a test's answer is one that no real call could return, or if `strict` finds a call with no answer."""


class AnswerBook:
    """Finds each call's answer among those that a test supplied, and records which were used."""

    def __init__(self, answers: Answers, *, strict: bool) -> None:
        self._answers = answers if isinstance(answers, Mapping) else {"*": answers}
        self._strict = strict
        self._turns: Counter[InTurn] = Counter()
        self._used: set[str] = set()

    @property
    def unused(self) -> list[str]:
        """The keys of the answers that have matched no call."""
        return [key for key in self._answers if key not in self._used]

    def outcome(self, call: Call, asked: calls.Call | Question) -> calls.Outcome:
        """Returns the outcome that the test's answer stands for, or raises BadAnswer."""
        match answer := self._answer(call):
            case None if call.kind == "activity":
                return calls.Outcome("succeeded")
            case None if call.kind not in ("agent", "ask"):
                raise BadAnswer(
                    f"{_name(call)} was given None, and a command never gives null. Give {{'exitCode': 1}}."
                )
            case Fail() if call.kind == "ask":
                raise BadAnswer(f"{_name(call)} is a question, which cannot be made to fail. None skips it.")
            case Fail(code, message, kind):
                return calls.Outcome("failed", failure=calls.Failure(code, message), error_type=kind)
            case None:
                return calls.Outcome("skipped")
            case _Sample.SAMPLE:
                return stub_outcome(asked)
        return calls.Outcome("succeeded", _fitting(answer, call, asked))

    def _answer(self, call: Call) -> object:
        patterns = (key for key in self._answers if fnmatch.fnmatchcase(call.label, key))
        if (key := call.label if call.label in self._answers else next(patterns, None)) is None:
            if self._strict:
                raise BadAnswer(f"{_name(call)} has no answer. Add its label to answers.")
            return SAMPLE
        self._used.add(key)
        answer = self._answers[key]
        while isinstance(answer, InTurn) or callable(answer):
            if isinstance(answer, InTurn):
                self._turns[answer] += 1
                answer = answer.answers[min(self._turns[answer], len(answer.answers)) - 1]
            else:
                answer = answer(call)
        return answer


def described(asked: calls.Call | Question) -> Call:
    """Converts one of the engine's calls or questions into the `Call` that a test sees."""
    if isinstance(asked, Question):
        return Call(asked.number, "ask", asked.label, asked.phase, asked.task.question, asked.task.schema)
    task, tree = asked.task, (asked.tree.key or asked.tree.name) if asked.tree else None
    call = Call(asked.id.number, task.kind, asked.label, asked.phase, str(task), worktree=tree)
    if isinstance(task, calls.ActivityTask):
        return replace(
            call, activity=task.name, input=json.loads(task.input_json or "null"), task_queue=task.task_queue
        )
    if not isinstance(task, calls.AgentTask):
        return call
    return replace(
        call,
        schema=task.schema,
        model=task.model,
        effort=task.effort,
        agent_type=task.agent_type,
        isolated=task.isolated,
    )


def _fitting(answer: object, call: Call, asked: calls.Call | Question) -> Json:
    try:
        value = json.loads(json.dumps(answer, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise BadAnswer(f"The answer to {_name(call)} is not JSON: {error}") from None
    if call.kind not in ("agent", "ask", "activity"):
        usual = stub_outcome(asked).value
        if not (isinstance(value, dict) and value.keys() <= usual.keys()):
            raise BadAnswer(f"The answer to {_name(call)} must be a dict with some of: {', '.join(usual)}.")
        return usual | value
    schema = {"type": "string"} if call.schema is None and call.kind == "agent" else call.schema
    if schema is not None and (faults := Schema(schema).faults(value)):
        raise BadAnswer(f"The answer to {_name(call)} does not fit what the script asked for: {faults}")
    return value


def _name(call: Call) -> str:
    return f"call {call.number}, {call.label!r},"
