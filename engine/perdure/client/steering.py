"""Controls an open run. Each operation returns only once it has taken effect, and raises if it has not."""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing, suppress

from perdure.client import workers
from perdure.client.backend import Backend
from perdure.client.reading.foreign import ForeignReader
from perdure.client.reading.reader import Reader
from perdure.common.errors import Refused, Unreachable
from perdure.common.values import Json, decode, digest, encode
from perdure.model.events import CallEnded, CallRestarted, Event, RunPaused, RunUnpaused
from perdure.model.summary import Summary
from perdure.store import events, ledger, runs
from perdure.store.details import call_detail
from perdure.store.runs import RunRow

PATIENCE_SECONDS = 30
_POLL_SECONDS = 0.02
_CANCEL_AGAIN_SECONDS = 5


class Steering:
    """Controls one run. `row` is None if the run is not in this client's store, so that its events cannot be read."""

    def __init__(self, backend: Backend, run_id: str, row: RunRow | None) -> None:
        self._backend, self._store, self._id, self._row = backend, backend.store, run_id, row
        self._reader = Reader(backend, row) if row else ForeignReader(backend, run_id)
        self._open_questions: list[int] = []

    async def stop(self, *, force: bool) -> Summary:
        if self._row and self._backend.is_own_server(self._row.location) and self._backend.is_down:
            if (summary := await self._reader.check()).has_ended:
                return summary
            # The services are about to start, and must not continue spending for this run.
            await self._store.write(ledger.mark_stopping, self._row.key)
        if (summary := await self.locate(force=force)).has_ended:
            await self._cancel_if_still_open(summary)
            return summary
        if self._row:
            await self._store.write(ledger.mark_stopping, self._row.key)
        if force and isinstance(self._reader, Reader) and not self._reader.was_found:
            return await self._reader.abandon(
                "It was recorded as stopped with --force, while its Temporal was out of reach."
            )
        await workers.wake(self._backend, self._id)
        for _ in range(PATIENCE_SECONDS // _CANCEL_AGAIN_SECONDS):  # a request can be lost as the run rolls over
            await self._backend.sdk.cancel(self._id)
            with suppress(TimeoutError):
                return await asyncio.wait_for(self._ended(), _CANCEL_AGAIN_SECONDS)
        await self._backend.sdk.terminate(self._id, "It did not stop when asked.")
        return await self._ended()

    async def locate(self, *, force: bool = False) -> Summary:
        """Returns the summary once Temporal has been asked about the run. Raises Refused if it may live in another."""
        summary = await self._reader.check(settle=True)
        if not summary.has_ended and self._backend.is_down:
            await workers.wake(self._backend, self._id)
            summary = await self._reader.check(settle=True)
        if isinstance(self._reader, Reader) and self._reader.elsewhere and not (force or summary.has_ended):
            raise Refused(self._reader.elsewhere, code="elsewhere")
        return summary

    async def require_open(self) -> None:
        """Raises Refused unless the run is open here, and makes sure that a worker is there for it."""
        if (summary := await self.locate()).has_ended:
            raise Refused(
                f"{self._id} has ended: it is {summary.status}. To continue from it: perdure resume {self._id}",
                code="already_ended",
            )
        self._open_questions = [question["id"] for question in summary.questions]
        await workers.wake(self._backend, self._id)

    async def pause(self) -> None:
        cursor, was_paused = await self._position()
        await self._backend.sdk.signal(self._id, "pause", None)  # also to a paused run: an unpause may be on its way
        if self._row is None:
            await self._confirm_by_query("pause", lambda summary: summary.status == "paused")
            return
        if was_paused:  # which gives no event, unless an unpause came first
            is_paused = (await self._confirm_by_query("pause", lambda _: True)).status == "paused"
            cursor, is_stored = await self._position()
            if is_stored or not is_paused:
                return
        await self._confirm("pause", self._row, cursor, lambda event: isinstance(event, RunPaused))

    async def unpause(self, max_cost: float | None) -> None:
        most = (await self._store.read(runs.plan_of, self._row.key)).cost_ceiling if self._row else None

        def took_effect(event: Event) -> bool:
            return isinstance(event, RunUnpaused) and (max_cost is None or event.max_cost in (max_cost, most))

        cursor, _ = await self._position()
        await self._signal("unpause", {"max_cost": max_cost}, cursor, took_effect)

    async def answer(self, value: Json, question: int | None) -> None:
        def took_effect(event: Event) -> bool:
            if not (isinstance(event, CallEnded) and event.call == number):
                return False
            # A run that began without the plan flag CONFIRM_ANSWERS can acknowledge an answer and then drop it.
            if event.answer is None or digest(event.answer["value"]) != digest(decode(encode(value), object)):
                raise Refused(
                    f"Question {number} was answered or closed by someone else first.", code="no_open_question"
                )
            return True

        # Left open, the choice would be made when the answer arrives, and could fall on a question that nobody has seen.
        if question is None and len(self._open_questions) != 1:
            which = f"Say which question, with --question. Open: {', '.join(map(str, self._open_questions))}."
            if self._open_questions:
                raise Refused(which, code="invalid_answer")
            raise Refused("No question is open.", code="no_open_question")
        cursor, _ = await self._position()
        number = await self._backend.sdk.answer(
            self._id, value, self._open_questions[0] if question is None else question
        )
        if self._row:
            await self._confirm("answer", self._row, cursor, took_effect)

    async def steer_call(self, row: RunRow, signal: str, call: int) -> None:
        """Sends `skip` or `restart` for one call."""

        def took_effect(event: Event) -> bool:
            if isinstance(event, CallEnded) and event.call == call:
                if (signal, event.status) != ("skip", "skipped"):
                    raise _call_has_ended(call, event.status)
                return True
            return signal == "restart" and isinstance(event, CallRestarted) and event.call == call

        cursor, _ = await self._position()
        info = (await self._store.read(call_detail, row, call)).info
        if not info.is_open:
            raise _call_has_ended(call, info.status)
        if signal == "restart" and (info.kind != "agent" or info.started_at is None):
            raise Refused(
                f"Call {call} is not an agent that has begun, so there is nothing to restart. It can be skipped."
            )
        await self._signal(signal, {"call": call}, cursor, took_effect)

    async def _position(self) -> tuple[int, bool]:
        """Returns the number of the run's latest stored event, and whether the run was paused as of that event."""
        if self._row is None:
            return 0, False
        fold = await self._store.read(events.fold, self._row.key)
        return fold.seq, fold.head.status == "paused"

    async def _signal(self, name: str, details: Json, cursor: int, took_effect: Callable[[Event], bool]) -> None:
        await self._backend.sdk.signal(self._id, name, details)
        if self._row:
            await self._confirm(name, self._row, cursor, took_effect)
        else:
            await self._confirm_by_query(name, lambda _: True)

    async def _confirm_by_query(self, name: str, took_effect: Callable[[Summary], bool]) -> Summary:
        """Asks the workflow itself, which answers a query only after it has received the signals before it."""
        workflow = ForeignReader(self._backend, self._id)
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                while not (summary := await workflow.check()).has_ended:
                    if took_effect(summary):
                        return summary
                    await asyncio.sleep(10 * _POLL_SECONDS)
                raise self._ended_before(name, summary)
        raise self._not_yet(name, None)

    async def _confirm(self, name: str, row: RunRow, cursor: int, took_effect: Callable[[Event], bool]) -> None:
        """Waits for an event after `cursor` that shows the operation's effect."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            # Asked before the events are read, so that none is missed. Only Temporal knows of a termination.
            is_late = time.monotonic() > deadline
            summary = await self._reader.check() if is_late else await self._store.read(runs.summary_of, row.key)
            while page := await self._store.read(events.after, row.key, cursor):
                if any(map(took_effect, page)):
                    return
                cursor = page[-1].seq
            if summary:
                raise self._ended_before(name, summary) if summary.has_ended else self._not_yet(name, summary.reason)
            await asyncio.sleep(_POLL_SECONDS)

    def _ended_before(self, name: str, summary: Summary) -> Refused:
        return Refused(f"{self._id} ended before the {name} took effect: it is {summary.status}.", code="already_ended")

    def _not_yet(self, name: str, reason: str | None) -> Unreachable:
        return Unreachable(
            f"The {name} was sent, but {self._id} has not acted on it in {PATIENCE_SECONDS} s. "
            f"It will when a worker next runs it. {reason or 'See: perdure doctor'}",
            code="unconfirmed",
        )

    async def _cancel_if_still_open(self, summary: Summary) -> None:
        """Cancels a run that was recorded as stopped from a shell with another Temporal, but is open in its own."""
        if self._row and summary.status == "stopped":
            with suppress(Unreachable):
                described = await self._backend.describe(self._id)
                if described and described.is_open and described.key == self._row.key:
                    await self._backend.sdk.cancel(self._id)

    async def _ended(self) -> Summary:
        async with aclosing(self._reader.follow(from_start=False)) as updates:
            return await anext(update.summary async for update in updates if update.summary.has_ended)


def _call_has_ended(call: int, status: str) -> Refused:
    return Refused(
        f"Call {call} has ended: it {'was ' * (status in ('skipped', 'cancelled'))}{status}.", code="already_ended"
    )
