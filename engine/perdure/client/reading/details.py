"""Reads a run's calls and history. All of it comes from the store, so it needs no worker."""

import time
from dataclasses import dataclass
from typing import cast

from perdure.client.events import RunEvent
from perdure.common.errors import Refused
from perdure.model.calls import CallId
from perdure.model.entries import Opening
from perdure.model.events import CallEnded, CallQueued, QuestionAsked
from perdure.store import calls, events, history, runs
from perdure.store.connection import Connection
from perdure.store.database import Store
from perdure.store.runs import RunRow
from perdure.views.detail import CallDetail, EarlierCall
from perdure.views.roster import Roster

MAX_PAGE = 10_000


@dataclass(frozen=True)
class HistoryPage:
    """One page of a run's history."""

    events: list[RunEvent]
    next_cursor: int | None
    """The cursor of the next page, or None if there are no more events yet."""


async def history_page(store: Store, run_key: str, cursor: int, limit: int) -> HistoryPage:
    if not (0 <= cursor < 2**31 and 1 <= limit <= MAX_PAGE):
        raise Refused(
            f"Give a cursor from an earlier page, or 0, and a limit from 1 to {MAX_PAGE:,}.", code="invalid_option"
        )
    while len(found := await store.read(history.after, run_key, cursor, limit + 1)) <= limit:
        if (more := await store.read(history.extension, run_key)) is None:
            found = await store.read(history.after, run_key, cursor, limit + 1)  # another reader may have added more
            break
        await store.write(history.extend, run_key, more)
    return HistoryPage(cast(list[RunEvent], found[:limit]), found[limit - 1]["seq"] if len(found) > limit else None)


async def catch_up(store: Store, run_key: str, roster: Roster) -> None:
    """Adds to the roster what has happened since it was last updated."""
    row = await store.read(runs.by_key, run_key)
    while page := await store.read(events.after, run_key, roster.seq):
        for event in page:
            roster.add(event)
    for number, usage in (await store.read(calls.usage_by_call, run_key, only_open=True)).items():
        if number in roster.calls and roster.calls[number].is_open:
            roster.calls[number].usage = usage
    if row and row.ended_at:
        roster.abandon(row.ended_at)


def call_detail(connection: Connection, run: RunRow, number: int) -> CallDetail:
    own = events.of_call(connection, run.key, number) if 0 < number < 2**31 else []
    if not own or not isinstance(own[0], CallQueued):
        total = events.fold(connection, run.key).summary().calls.total
        raise Refused(
            f"{run.run_id} has no call {number}. " + (f"Give one from 1 to {total}." if total else "It has made none."),
            code="no_such_call",
        )
    roster, source = Roster(), CallId(run.key, number)
    for event in own:
        roster.add(event)
    if (row := runs.by_key(connection, run.key)) and row.ended_at:
        roster.abandon(row.ended_at)
    detail = CallDetail(info := roster.calls[number])
    if info.is_open:
        info.usage = calls.usage_by_call(connection, run.key, only_open=True).get(number, info.usage)
        info.queue_seconds, info.work_seconds = info.seconds_at(now := time.time())
        info.changed_at = now
    for event in own:
        match event:
            case CallEnded(source=CallId() as source):
                detail.reused_from = row.run_id if (row := runs.by_key(connection, source.run_key)) else None
            case QuestionAsked(question=question):
                detail.prompt = "\n\n".join(filter(None, [question["question"], question["detail"]]))
            case CallEnded(answer={"value": value}):
                detail.result = value
    detail.read(entries := calls.transcript_of(connection, source))
    follows = next((entry.follows for entry in entries if isinstance(entry, Opening)), None)
    if follows and (row := runs.by_key(connection, follows.run_key)):
        detail.follows = EarlierCall(row.run_id, follows.number)
    if info.status == "succeeded" and (outcome := calls.outcome_of(connection, source)):
        detail.result = outcome.value
    return detail
