"""The answers that a test gives, and how each becomes a call's outcome."""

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
    number: int
    kind: Literal[CallKind, "ask"]
    label: str
    phase: str | None
    prompt: str
    """Or its command, its check or its question."""
    schema: Json = None
    model: str | None = None
    effort: str | None = None
    agent_type: str | None = None
    isolated: bool = False
    worktree: str | None = None
    """Its tree's key, or else a name."""
    value: Json = None
    """What the script was given. It is None until the call has been answered."""


@dataclass(frozen=True)
class Fail:
    """The script gets null or an Error, as it does for this code in a real run."""

    code: str = "schema_tries"
    message: str = "The test had this call fail."


class InTurn:
    """One answer for each call that it matches, and the last for any further ones."""

    def __init__(self, first: object, *rest: object) -> None:
        self.answers = (first, *rest)


class _Sample(Enum):
    SAMPLE = "SAMPLE"


SAMPLE = _Sample.SAMPLE
"""The answer that `--stub` would give."""

Answers = Mapping[str, object] | Callable[[Call], object]


class BadAnswer(AssertionError):
    """The test's answer is one that no real call could give, or it has none."""


class AnswerBook:
    def __init__(self, answers: Answers, *, strict: bool) -> None:
        self._answers = answers if isinstance(answers, Mapping) else {"*": answers}
        self._strict = strict
        self._turns: Counter[InTurn] = Counter()
        self._used: set[str] = set()

    @property
    def unused(self) -> list[str]:
        return [key for key in self._answers if key not in self._used]

    def outcome(self, call: Call, asked: calls.Call | Question) -> calls.Outcome:
        match answer := self._answer(call):
            case None if call.kind not in ("agent", "ask"):
                raise BadAnswer(
                    f"{_name(call)} was given None, and a command never gives null. Give {{'exitCode': 1}}."
                )
            case Fail() if call.kind == "ask":
                raise BadAnswer(f"{_name(call)} is a question, which cannot be made to fail. None skips it.")
            case Fail(code, message):
                return calls.Outcome("failed", failure=calls.Failure(code, message))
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
    if isinstance(asked, Question):
        return Call(asked.number, "ask", asked.label, asked.phase, asked.task.question, asked.task.schema)
    task, tree = asked.task, (asked.tree.key or asked.tree.name) if asked.tree else None
    call = Call(asked.id.number, task.kind, asked.label, asked.phase, str(task), worktree=tree)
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
    if call.kind not in ("agent", "ask"):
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
