"""Questions: calls that a person answers. They use no worker and no slot."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from perdure.common.text import one_line
from perdure.common.values import Json, JsonObject, digest
from perdure.model.calls import AskTask, CallFailed, EndStatus, Failure
from perdure.model.commands import CheckQuestion, Sleep
from perdure.model.events import CallEnded, CallQueued, QuestionAsked, WhyLive
from perdure.model.plan import Plan
from perdure.model.summary import RunError
from perdure.replay.core.frames import Waiter, rejection
from perdure.replay.core.outbox import Outbox
from perdure.replay.core.primitives import ask_task
from perdure.replay.core.ready_queue import ReadyQueue
from perdure.replay.core.reuse import Reuse, Reused
from perdure.replay.core.scheduler import LABEL_WIDTH, Answer

STUB_ANSWER = "(stub answer)"


@dataclass
class _Asked:
    task: AskTask
    waiter: Waiter
    effect_id: int | None = None
    """The effect that validates the question, and later its timer."""


class Questions:
    def __init__(
        self,
        plan: Plan,
        reuse: Reuse,
        outbox: Outbox,
        ready: ReadyQueue,
        answer: Answer,
        fail_run: Callable[[RunError], None],
    ) -> None:
        self._plan, self._reuse, self._outbox, self._ready = plan, reuse, outbox, ready
        self._answer, self._fail_run = answer, fail_run
        self._open: dict[int, _Asked] = {}
        self.posted: dict[int, AskTask] = {}
        """The open questions that have been put to a person."""
        self.answered_by_person: set[int] = set()
        self.timers = 0
        """The number of posted questions that can expire."""

    def submit(self, request: JsonObject, waiter: Waiter) -> None:
        number = self._outbox.next_call_number()
        phase = request.get("phase")
        try:
            task = ask_task(request)
        except CallFailed as error:
            self._outbox.emit(CallQueued("ask", call=number, label=request.get("label") or "ask", phase=phase))
            return self._reject(number, waiter, error.failure)
        identity = self._reuse.identify(digest(("ask", task.question, task.schema, self._plan.options.stub)))
        decision = self._reuse.decide(identity, number, reads=None, is_live=bool(request.get("live")))
        self._outbox.emit(
            CallQueued(
                "ask",
                call=number,
                label=request.get("label") or one_line(task.question, LABEL_WIDTH),
                phase=phase,
                identity=identity,
                reused=isinstance(decision, Reused),
                why_live=decision if isinstance(decision, WhyLive) else None,
            )
        )
        self._open[number] = asked = _Asked(task, waiter)
        waiter.frame.cancellers[waiter.request_id] = partial(self._cancel, number, "cancelled")
        if isinstance(decision, Reused):
            self._ready.add_reused(decision.order, partial(self._settle, number, decision.outcome.value))
        elif task.schema is None:
            self._ready.add_immediate(partial(self._checked, number, {"sample": STUB_ANSWER}))
        else:
            asked.effect_id = self._outbox.start_effect(
                CheckQuestion(task.schema, task.default), partial(self._checked, number)
            )
        return None

    def take_answer(self, number: int, value: Json) -> None:
        """Takes a person's answer, unless the question was skipped, cancelled or expired before its turn came."""
        if number in self._open:
            self.answered_by_person.add(number)
            self._settle(number, value)

    def _settle(self, number: int, value: Json) -> None:
        if asked := self._close(number):
            self._outbox.emit(CallEnded("succeeded", call=number, answer={"value": value}))
            self._answer(asked.waiter, {"value": value})

    def is_open(self, number: int) -> bool:
        return number in self._open

    def skip(self, number: int) -> None:
        if asked := self._cancel(number, "skipped"):
            self._ready.add_immediate(partial(self._answer, asked.waiter, {"value": None}))

    def _checked(self, number: int, verdict: JsonObject) -> None:
        if (asked := self._open.get(number)) is None:
            return
        task, options, asked.effect_id = asked.task, self._plan.options, None
        if "fault" in verdict:
            self._reject(number, asked.waiter, Failure("invalid_schema", verdict["fault"]))
        elif options.stub or (options.unattended and task.default):
            self._settle(number, (*task.default, verdict["sample"])[0])
        elif options.unattended:
            self._fail_run(RunError("unanswered", f"The run is unattended, and this has no default: {task.question}"))
        else:
            self._post(number, asked)

    def _post(self, number: int, asked: _Asked) -> None:
        self.posted[number] = task = asked.task
        question = {
            "id": number,
            "question": task.question,
            "detail": task.detail,
            "schema": task.schema,
            "expires": None,
        }
        if task.timeout_seconds is not None:
            self.timers += 1
            until = self._outbox.now + task.timeout_seconds
            question["expires"] = datetime.fromtimestamp(until, UTC).isoformat(timespec="seconds")
            asked.effect_id = self._outbox.start_effect(Sleep(until), lambda _: self._expire(number, asked))
        self._outbox.emit(QuestionAsked(number, question | ({"default": task.default[0]} if task.default else {})))

    def _expire(self, number: int, asked: _Asked) -> None:
        if asked.task.default:
            self._settle(number, asked.task.default[0])
        else:
            self._reject(
                number, asked.waiter, Failure("ask_timeout", f"Nobody answered in time: {asked.task.question}")
            )

    def _reject(self, number: int, waiter: Waiter, failure: Failure) -> None:
        self._close(number)
        self._outbox.emit(CallEnded("failed", failure, call=number))
        message = rejection(RunError(failure.code, failure.message), recorded=True)
        self._ready.add_immediate(partial(self._answer, replace(waiter, refusals=waiter.refusals + 1), message))

    def _cancel(self, number: int, status: EndStatus) -> _Asked | None:
        if asked := self._close(number):
            self._outbox.emit(CallEnded(status, call=number))
        return asked

    def _close(self, number: int) -> _Asked | None:
        if (asked := self._open.pop(number, None)) and asked.effect_id is not None:
            self._outbox.cancel_effect(asked.effect_id)
        if (task := self.posted.pop(number, None)) and task.timeout_seconds is not None:
            self.timers -= 1
        return asked
