"""Reads calls in full, from their events, transcripts and outcomes."""

import time
from collections.abc import Sequence
from functools import cache

from perdure.common.errors import Refused
from perdure.model.calls import CallId
from perdure.model.entries import Opening
from perdure.model.events import CallEnded, CallQueued, QuestionAsked
from perdure.store import calls, events, runs
from perdure.store.connection import Connection
from perdure.store.runs import RunRow
from perdure.views.detail import CallDetail, EarlierCall
from perdure.views.roster import Roster


def call_detail(connection: Connection, run: RunRow, number: int) -> CallDetail:
    if not (0 < number < 2**31 and (found := call_details(connection, run, [number]))):
        total = events.fold(connection, run.key).summary().calls.total
        raise Refused(
            f"{run.run_id} has no call {number}. " + (f"Give one from 1 to {total}." if total else "It has made none."),
            code="no_such_call",
        )
    return found[0]


def call_details(connection: Connection, run: RunRow, numbers: Sequence[int]) -> list[CallDetail]:
    """Returns those of the calls that exist, in the order given, with a few queries for all of them."""
    row_of = cache(lambda key: runs.by_key(connection, key))
    roster, details, sources = Roster(), [], []
    for number, own in events.of_calls(connection, run.key, numbers).items():
        if not own or not isinstance(own[0], CallQueued):
            continue
        for event in own:
            roster.add(event)
        detail, source = CallDetail(roster.calls[number]), CallId(run.key, number)
        for event in own:
            match event:
                case CallEnded(source=CallId() as source):
                    detail.reused_from = row.run_id if (row := row_of(source.run_key)) else None
                case QuestionAsked(question=question):
                    detail.prompt = "\n\n".join(filter(None, [question["question"], question["detail"]]))
                case CallEnded(answer={"value": value}):
                    detail.result = value
        details.append(detail)
        sources.append(source)
    if (row := row_of(run.key)) and row.ended_at:
        roster.abandon(row.ended_at)
    if still_open := [info for info in roster.calls.values() if info.is_open]:
        spent, now = calls.usage_by_call(connection, run.key, only_open=True), time.time()
        for info in still_open:
            info.usage = spent.get(info.call, info.usage)
            info.queue_seconds, info.work_seconds = info.seconds_at(now)
            info.changed_at = now
    transcripts, outcomes = calls.transcripts_of(connection, sources), calls.outcomes_of(connection, sources)
    for detail, source in zip(details, sources, strict=True):
        detail.read(entries := transcripts.get(source, []))
        follows = next((entry.follows for entry in entries if isinstance(entry, Opening)), None)
        if follows and (row := row_of(follows.run_key)):
            detail.follows = EarlierCall(row.run_id, follows.number)
        if detail.info.status == "succeeded" and source in outcomes:
            detail.result = outcomes[source].value
    return details
