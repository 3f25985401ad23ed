"""Queues a run's webhooks for its `--notify` URL. Each gets a workflow of its own, which outlives the run."""

import asyncio
from collections import deque
from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import WorkflowAlreadyStartedError

from perdure.model import names
from perdure.model.events import Event, QuestionAsked, RunEnded, RunPaused
from perdure.replay.core.run import Run
from perdure.replay.workflow.payloads import Delivery, pack
from perdure.views.abridge import abridged

MAX_BODY_BYTES = 256 << 10
_EVENTS = {RunEnded: "ended", RunPaused: "paused", QuestionAsked: "asked"}
_STARTED_AT_ONCE = 20


class WebhookQueue:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._waiting: deque[Event] = deque()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def note(self, events: list[Event]) -> None:
        if self._run.plan.options.notify:
            self._waiting += (event for event in events if type(event) in _EVENTS)

    async def start_some(self) -> None:
        some = [self._waiting.popleft() for _ in range(min(len(self._waiting), _STARTED_AT_ONCE))]
        await asyncio.gather(*map(self._start_delivery, some))

    async def _start_delivery(self, event: Event) -> None:
        plan = self._run.plan
        delivery_id = f"{plan.key}-{event.seq}"
        facts = {"delivery_id": delivery_id, "event": _EVENTS[type(event)], "at": event.at}
        body = abridged(
            self._run.summary(),
            MAX_BODY_BYTES,
            **facts,
            question=event.question if isinstance(event, QuestionAsked) else None,
        )
        with suppress(WorkflowAlreadyStartedError):  # after an operator's reset
            await workflow.start_child_workflow(
                names.NOTIFICATION,
                pack(Delivery(delivery_id, plan.key, plan.options.notify or "", body)),
                id=f"perdure-notification-{delivery_id}",
                parent_close_policy=workflow.ParentClosePolicy.ABANDON,
                cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
            )
