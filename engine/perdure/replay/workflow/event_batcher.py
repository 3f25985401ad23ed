"""Sends a run's events to the store: piggybacked on its calls where possible, and otherwise in separate batches."""

import asyncio
from collections.abc import Callable
from itertools import islice

from temporalio.common import RawValue

from perdure.model import names
from perdure.model.commands import EventBatch
from perdure.model.events import Event
from perdure.replay.core.run import Run
from perdure.replay.workflow.failures import returned_by
from perdure.replay.workflow.payloads import pack

_MAX_PIGGYBACK_EVENTS, _MAX_BATCH_EVENTS = 24, 2000
_Start = Callable[[str, RawValue], "asyncio.Future[RawValue]"]


class EventBatcher:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._unsent: list[Event] = []
        self._unconfirmed: dict[int, Event] = {}
        """The events that are not known to be stored, whether or not they have been sent."""
        self._is_sending = self._is_urgent = False

    @property
    def is_done(self) -> bool:
        return not self._unconfirmed

    def add(self, events: list[Event]) -> None:
        self._unsent += events
        self._unconfirmed.update((event.seq, event) for event in events)

    def batch(self, events: list[Event]) -> EventBatch:
        return EventBatch(self._run.plan.key, tuple(events), self._run.controls)

    def take_piggyback(self) -> list[Event]:
        return self._take_unsent() if len(self._unsent) <= _MAX_PIGGYBACK_EVENTS and not self._is_urgent else []

    def send_apart(self) -> None:
        """Has the next batch carry all that is unconfirmed, since calls may be waiting for a home that is away."""
        self._unsent, self._is_urgent = [*self._unconfirmed.values()], True

    def acknowledge(self, events: list[Event], carrier: "asyncio.Future[RawValue]") -> None:
        if returned_by(carrier) is None:
            self._unsent += events
        else:
            self._confirm(events)

    def send_rest(self, start: _Start, *, even_if_none: bool) -> None:
        """Sends the events that could not piggyback on a call, one batch at a time."""
        if self._is_sending or not (self._unsent or even_if_none):
            return
        events, self._is_urgent = self._take_unsent(), False

        def done(carrier: "asyncio.Future[RawValue]") -> None:
            self._is_sending = False
            self.acknowledge(events, carrier)

        self._is_sending = True
        start(names.RECORD, pack(self.batch(events))).add_done_callback(done)

    async def store_a_batch(self, start: _Start) -> None:
        events = [*islice(self._unconfirmed.values(), _MAX_BATCH_EVENTS)]
        await start(names.RECORD, pack(self.batch(events)))
        self._confirm(events)
        self._unsent = [event for event in self._unsent if event.seq in self._unconfirmed]

    async def last_batch(self, start: _Start) -> EventBatch:
        """Returns the final batch, after storing the events that would not fit in it."""
        while len(self._unconfirmed) > _MAX_BATCH_EVENTS:
            await self.store_a_batch(start)
        return self.batch([*self._unconfirmed.values()])

    def _take_unsent(self) -> list[Event]:
        events, self._unsent = self._unsent[:_MAX_BATCH_EVENTS], self._unsent[_MAX_BATCH_EVENTS:]
        return events

    def _confirm(self, events: list[Event]) -> None:
        for event in events:
            self._unconfirmed.pop(event.seq, None)
