"""The `PerdureRun` workflow, which any Temporal client can start, query, signal and cancel."""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

from temporalio import workflow
from temporalio.common import RawValue, SearchAttributeKey, TypedSearchAttributes
from temporalio.exceptions import ActivityError, ApplicationError

with workflow.unsafe.imports_passed_through():
    from perdure.common.errors import ErrorCode
    from perdure.common.sdk_shims import with_raw_lone_input
    from perdure.common.text import well_formed
    from perdure.common.values import MAX_VALUE_DEPTH, Json, JsonObject, depth_of, encode, from_plain, to_plain
    from perdure.model import names
    from perdure.model.calls import AskTask
    from perdure.model.commands import CheckValue
    from perdure.model.inputs import Answered, Input, Stop
    from perdure.model.plan import PlanFlag
    from perdure.model.summary import Summary
    from perdure.replay.core.questions import Questions
    from perdure.replay.workflow.driver import Driver
    from perdure.replay.workflow.failures import untraced
    from perdure.replay.workflow.journal import Journal
    from perdure.replay.workflow.payloads import Prepared, Rollover, Start, pack
    from perdure.replay.workflow.placement import prepare
    from perdure.replay.workflow.rollover_policy import task_timeout_after
    from perdure.replay.workflow.signals import Signal, inputs_of

_ROLLOVER = "rollover"
_NO_INPUT = pack(None)
_SCHEDULE = SearchAttributeKey.for_keyword("TemporalScheduledById")
_MAX_INLINE_RESULT_BYTES = 1_000_000


@workflow.defn(name=names.WORKFLOW)
class PerdureRun:
    def __init__(self) -> None:
        self._inbox: deque[Input] = deque()
        self._early: list[Signal | Stop] = []
        """What arrived before the plan, which says how signals are read."""
        self._driver: Driver | None = None
        self._claimed_questions: set[int] = set()

    @workflow.run
    @with_raw_lone_input
    async def run(self, request: RawValue = _NO_INPUT, *chunks: Any) -> dict[str, Any]:
        # Cancelling stops the run, which still has calls to revoke and a summary to store.
        work = asyncio.ensure_future(self._run(_decoded(request), chunks))
        while not work.done():
            try:
                await asyncio.shield(work)
            except asyncio.CancelledError:
                self._receive(Stop())
        summary = work.result()
        if summary.status == "failed":
            error = ApplicationError(
                well_formed(str(summary.error)), _inline(summary), type=names.RUN_FAILED, non_retryable=True
            )
            raise untraced(error, workflow.payload_converter())
        if summary.status == "stopped" and workflow.cancellation_reason() is not None:
            raise asyncio.CancelledError
        return _inline(summary)

    @workflow.query(description="Returns the run's summary.")
    def status(self) -> dict[str, Any]:
        return _inline(self._driver.display.summary() if self._driver else Summary(workflow.info().workflow_id))

    def details(self) -> str:
        return self._driver.display.details() if self._driver else ""

    # A handler takes any number of arguments, because one too many would fail every later workflow task.

    @workflow.signal(description="Lets what is in flight finish, and starts nothing new.")
    def pause(self, *arguments: Any) -> None:
        self._receive(Signal("pause", arguments))

    @workflow.signal(description='Continues a paused run. To change its spending limit, send {"max_cost": 20}.')
    def unpause(self, *arguments: Any) -> None:
        self._receive(Signal("unpause", arguments))

    @workflow.signal(description='Cancels a call, for which the script gets null. Send its activity id: {"call": 3}.')
    def skip(self, *arguments: Any) -> None:
        self._receive(Signal("skip", arguments))

    @workflow.signal(description='Starts an agent again from the beginning. Send its activity id: {"call": 3}.')
    def restart(self, *arguments: Any) -> None:
        self._receive(Signal("restart", arguments))

    @workflow.signal(dynamic=True, description="Any other signal is ignored, and noted in the run's details.")
    def other(self, name: str, _arguments: Sequence[RawValue]) -> None:
        self._receive(Signal(name, ()))

    @workflow.update(
        unfinished_policy=workflow.HandlerUnfinishedPolicy.ABANDON,
        description='Answers a question. Send {"question": 3, "value": true}.',
    )
    async def answer(self, details: Any = None, *more: Any) -> int:
        """Returns the id of the question that was answered."""
        await workflow.wait_condition(lambda: self._driver is not None and not self._inbox)
        assert self._driver is not None
        number, question = self._question_for(None if more else details)
        if question.schema is not None:
            if faults := await self._driver.faults_in(CheckValue("answer", question.schema, details["value"])):
                _refuse(f"The answer does not fit the question's schema. {faults}", code="invalid_answer")
            await workflow.wait_condition(lambda: not self._inbox)
            self._question_for({**details, "question": number})  # another answer may have come first
        if PlanFlag.CONFIRM_ANSWERS in self._driver.run.plan.flags:
            await self._deliver_answer(self._driver.run.questions, Answered(number, details["value"]))
        else:
            self._inbox.append(Answered(number, details["value"]))
        return number

    async def _deliver_answer(self, questions: Questions, answer: Answered) -> None:
        """Returns once the script has this answer. If one workflow task has several updates, the first wins."""
        if answer.number in self._claimed_questions:
            _refuse(f"Question {answer.number} has just been answered by someone else.", code="no_open_question")
        self._claimed_questions.add(answer.number)
        self._inbox.append(answer)
        await workflow.wait_condition(lambda: answer.number not in questions.posted)
        if answer.number not in questions.answered_by_person:
            _refuse(f"Question {answer.number} was closed before the answer reached it.", code="no_open_question")

    def _question_for(self, details: Json) -> tuple[int, AskTask]:
        posted = self._driver.run.questions.posted if self._driver else {}
        if not isinstance(details, dict) or "value" not in details or depth_of(details) > MAX_VALUE_DEPTH:
            _refuse('An answer is {"value": ...}, with "question" if several are open.', code="invalid_answer")
        wanted = details.get("question")
        matching = [(number, task) for number, task in posted.items() if wanted is None or str(wanted) == str(number)]
        if not posted:
            _refuse("No question is open.", code="no_open_question")
        if len(matching) != 1:
            fault = 'Say which question, with "question".' if wanted is None else "That question is not open."
            _refuse(f"{fault} Open: {', '.join(map(str, posted))}.", code="invalid_answer")
        return matching[0]

    async def _run(self, request: Json, chunks: Sequence[bytes]) -> Summary:
        info = workflow.info()
        if info.continued_run_id and isinstance(request, dict) and _ROLLOVER in request:
            journal = Journal(state := from_plain(request[_ROLLOVER], Rollover), chunks)
            self._inbox.extend(state.inbox)
            self._take_early(state, has_begun=bool(journal.length or state.carried))
        elif chunks or depth_of(request) > MAX_VALUE_DEPTH + 1:
            _refuse(
                f"The input must be one JSON object, nested no more than {MAX_VALUE_DEPTH} levels deep.",
                code="invalid_option",
            )
        elif info.cron_schedule or info.attempt > 1:  # repeats would share the first run's calls, by number
            _refuse("Temporal may not repeat a run. Use a Schedule and not a cron, and resume and not a retry.")
        elif (prepared := await self._prepare(request)) is None:
            return Summary(info.workflow_id, status="stopped", reason="It was stopped before it began.")
        else:
            journal = Journal(state := Rollover(prepared))
            self._take_early(state, has_begun=False)
            if info.task_timeout < task_timeout_after(state, journal):
                _continue_as_new(replace(state, inbox=tuple(self._inbox)), journal)
        self._driver = Driver(state, journal, self._inbox)
        if next_state := await self._driver.drive():
            _continue_as_new(next_state, journal, self._driver.display.roll_over())
        return self._driver.run.summary()

    def _receive(self, message: Signal | Stop) -> None:
        if self._driver is None:
            self._early.append(message)
        else:
            self._inbox.extend(inputs_of(message, self._driver.run.plan, has_begun=True))

    def _take_early(self, state: Rollover, *, has_begun: bool) -> None:
        for message in self._early:
            self._inbox.extend(inputs_of(message, state.prepared.plan, has_begun=has_begun))

    async def _prepare(self, request: Json) -> Prepared | None:
        """Plans and records the run. Returns None if it was stopped during a clone, which can be slow."""
        info = workflow.info()
        start = Start(
            info.workflow_id, info.first_execution_run_id, request, info.typed_search_attributes.get(_SCHEDULE)
        )
        preparing = asyncio.ensure_future(prepare(start))
        if isinstance(request, dict) and request.get("repo"):
            await workflow.wait_condition(lambda: preparing.done() or Stop() in self._early)
            if not preparing.done():
                return None
        try:
            return await preparing
        except ActivityError as error:
            if isinstance(error.cause, ApplicationError):
                _refuse(error.cause.message, *error.cause.details[:1])
            _refuse(str(error.cause))


def _refuse(message: str, code: ErrorCode = "refused") -> NoReturn:
    """The code travels as the type of the cause, since callers take a failure's details for a summary."""
    error = ApplicationError(well_formed(message), type=names.REFUSED, non_retryable=True)
    error.__cause__ = ApplicationError(code, type=code)
    raise untraced(error, workflow.payload_converter())


def _decoded(request: object) -> Json:
    try:
        return workflow.payload_converter().from_payload(request.payload) if isinstance(request, RawValue) else request
    except Exception as error:
        cause = error.__cause__ or error
        _refuse(
            f"The input cannot be read: {cause}. Send one JSON object, with no codec but the worker's.",
            code="invalid_option",
        )


def _continue_as_new(state: Rollover, journal: Journal, attributes: TypedSearchAttributes | None = None) -> NoReturn:
    arguments = [pack({_ROLLOVER: state}), *journal.payloads()]
    workflow.continue_as_new(
        args=arguments, task_timeout=task_timeout_after(state, journal), search_attributes=attributes
    )


def _inline(summary: Summary) -> JsonObject:
    """Returns the summary as plain JSON, without oversized values, for clients that cannot reach the store."""
    if len(encode(summary.result)) > _MAX_INLINE_RESULT_BYTES:
        summary = replace(summary, result=None, result_omitted=True)
    if len(encode(summary.checkpoint)) > _MAX_INLINE_RESULT_BYTES // 2:
        summary = replace(summary, checkpoint=None)
    plain: JsonObject = to_plain(summary)
    return plain
