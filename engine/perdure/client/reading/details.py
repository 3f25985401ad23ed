"""Reads a run's calls and history. All of it comes from the store, so it needs no worker."""

from dataclasses import dataclass
from typing import cast

from perdure.client.events import RunEvent
from perdure.common.errors import Refused
from perdure.store import calls, events, history, runs
from perdure.store.database import Store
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
