"""Sends a run's file work to the task queue of the home that has its files, and follows them if they move."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from temporalio.common import RawValue
from temporalio.exceptions import ActivityError, ApplicationError, TimeoutError, TimeoutType

from perdure.model import names
from perdure.model.calls import Call
from perdure.model.plan import Plan, PlanFlag
from perdure.replay.workflow.activity_ids import id_of_call, id_of_other
from perdure.replay.workflow.activity_options import start_activity
from perdure.replay.workflow.payloads import Prepared, Start, pack, unpack
from perdure.views import markdown

_NEED_NO_FILES = (names.RECORD, names.CHECK_VALUE, names.CHECK_QUESTION)


class Placement:
    def __init__(self, plan: Plan, queue: str | None, on_found: Callable[[], None]) -> None:
        self._plan, self._on_found = plan, on_found
        self.queue = queue or plan.home_queue
        self.is_searching = False
        self._counts = count(1)

    def start(self, name: str, *arguments: RawValue, call: Call | None = None) -> "asyncio.Future[RawValue]":
        if self.queue is None or name in _NEED_NO_FILES:
            return self._start(name, *arguments, call=call)
        queue = self.queue

        def search_if_astray(future: "asyncio.Future[RawValue]") -> None:
            if is_astray(future) and queue == self.queue and not self.is_searching:
                self.is_searching = True
                self._start(names.FIND_HOME, pack(self._plan.key)).add_done_callback(self._found)

        # Files that are in a plain workspace cannot move, so its activities wait for their home.
        future = self._start(name, *arguments, call=call, home=queue, waits=not self._plan.keeps_work)
        future.add_done_callback(search_if_astray)
        return future

    async def close(self, closing: RawValue) -> None:
        """Any worker can close a run, but its own home also removes its temporary files."""
        if self.queue is not None:
            with suppress(ActivityError):
                await self._start(names.CLOSE, closing, home=self.queue, waits=False)
                return
        await self._start(names.CLOSE, closing)

    def _start(
        self, name: str, *arguments: RawValue, call: Call | None = None, home: str | None = None, waits: bool = True
    ) -> "asyncio.Future[RawValue]":
        activity_id = None
        if PlanFlag.INSPECTION in self._plan.flags:
            activity_id = id_of_call(call) if call else id_of_other(name, next(self._counts))
        summary = markdown.bar(call) if call else None
        return start_activity(name, *arguments, activity_id=activity_id, summary=summary, home=home, waits=waits)

    def _found(self, future: "asyncio.Future[RawValue]") -> None:
        self.is_searching = False
        if not (future.cancelled() or future.exception()):
            self.queue = unpack(future.result(), str)
        self._on_found()


def is_astray(future: "asyncio.Future[RawValue]") -> bool:
    """Whether an activity failed because its home did not take it, or no longer has the files."""
    error = None if future.cancelled() else future.exception()
    return isinstance(error, ActivityError) and (_was_not_taken(error) or _other_home(error) is not None)


async def prepare(start: Start) -> Prepared:
    """Has the run admitted. A worker that lacks its files passes it on to another home. Raises ActivityError."""
    home, tried = None, list[str]()
    while True:
        try:
            return unpack(
                await start_activity(names.PREPARE, pack(start.after(tried)), home=home, waits=False), Prepared
            )
        except ActivityError as error:
            if not ((home := _other_home(error)) or _was_not_taken(error)):
                raise
            tried += [home] if home else []


def _was_not_taken(error: ActivityError) -> bool:
    return isinstance(error.cause, TimeoutError) and error.cause.type == TimeoutType.SCHEDULE_TO_START


def _other_home(error: ActivityError) -> str | None:
    cause = error.cause
    return str(cause.details[0]) if isinstance(cause, ApplicationError) and cause.type == names.ELSEWHERE else None
