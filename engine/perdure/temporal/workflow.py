"""`PerdureRun`: what any Temporal client can start, query, signal and cancel."""

import asyncio
from collections import deque
from dataclasses import replace
from typing import Any, NoReturn

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError

with workflow.unsafe.imports_passed_through():
    from perdure.common.values import Json, JsonObject, encode, from_plain, to_plain
    from perdure.run.messages import Input, Pause, Skip, Stop, Unpause
    from perdure.run.summary import Summary
    from perdure.temporal import names
    from perdure.temporal.driver import Driver, start_activity, task_timeout_after
    from perdure.temporal.payloads import Prepared, Rollover, Start, pack, unpack

_ROLLOVER = "rollover"
_MAX_INLINE_RESULT_BYTES = 1_000_000


@workflow.defn(name=names.WORKFLOW)
class PerdureRun:
    def __init__(self) -> None:
        self._inbox: deque[Input] = deque()
        self._driver: Driver | None = None

    @workflow.run
    async def run(self, request: Any = None, *_ignored: Any) -> dict[str, Any]:
        # Cancelling stops the run, which still has calls to revoke and a summary to store.
        work = asyncio.ensure_future(self._run(request))
        while not work.done():
            try:
                await asyncio.shield(work)
            except asyncio.CancelledError:
                self._inbox.append(Stop())
        summary = work.result()
        if summary.status == "failed":
            raise ApplicationError(str(summary.error), _inline(summary), type=names.RUN_FAILED, non_retryable=True)
        if summary.status == "stopped" and workflow.cancellation_reason() is not None:
            raise asyncio.CancelledError
        return _inline(summary)

    @workflow.query
    def status(self) -> dict[str, Any]:
        return _inline(self._driver.run.summary() if self._driver else Summary(workflow.info().workflow_id))

    @workflow.signal
    def pause(self, _details: Any = None) -> None:
        self._inbox.append(Pause())

    @workflow.signal
    def unpause(self, details: Any = None) -> None:
        match details:
            case {"max_cost": int(max_cost) | float(max_cost)} if max_cost >= 0:
                self._inbox.append(Unpause(float(max_cost)))
            case _:
                self._inbox.append(Unpause())

    @workflow.signal
    def skip(self, details: Any = None) -> None:
        match details:
            case {"call": int(number)}:
                self._inbox.append(Skip(number))

    async def _run(self, request: Json) -> Summary:
        info = workflow.info()
        if info.continued_run_id and isinstance(request, dict) and _ROLLOVER in request:
            state = from_plain(request[_ROLLOVER], Rollover)
            self._inbox.extendleft(reversed(state.inbox))
        else:
            state = Rollover(await _prepare(request))
            if info.task_timeout < names.TASK_TIMEOUT:
                _continue_as_new(replace(state, inbox=tuple(self._inbox)))
        self._driver = Driver(state, self._inbox)
        if next_state := await self._driver.drive():
            _continue_as_new(next_state)
        return self._driver.run.summary()


async def _prepare(request: Json) -> Prepared:
    info = workflow.info()
    try:
        start = Start(info.workflow_id, info.first_execution_run_id, request)
        return unpack(await start_activity(names.PREPARE, pack(start)), Prepared)
    except ActivityError as error:
        message = error.cause.message if isinstance(error.cause, ApplicationError) else str(error.cause)
        raise ApplicationError(message, type=names.REFUSED, non_retryable=True) from None


def _continue_as_new(state: Rollover) -> NoReturn:
    workflow.continue_as_new(pack({_ROLLOVER: state}), task_timeout=task_timeout_after(state))


def _inline(summary: Summary) -> JsonObject:
    """For clients that cannot reach the store."""
    if len(encode(summary.result)) > _MAX_INLINE_RESULT_BYTES:
        summary = replace(summary, result=None, result_omitted=True)
    plain: JsonObject = to_plain(summary)
    return plain
