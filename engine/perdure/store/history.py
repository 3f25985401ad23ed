"""A run's history: its events and its calls' turns, numbered in one sequence.

It is built on first request, so that it costs a run nothing. It is then stored, so that cursors stay valid.
"""

import json
from dataclasses import dataclass, field, replace

from perdure.common.values import JsonObject, decode, encode
from perdure.model.calls import CallId
from perdure.model.entries import ModelReply, Restarted, Resumed, last_index_of
from perdure.model.events import CallEnded, CallStarted, Event, RunEnded
from perdure.store import calls, events, runs
from perdure.store.connection import Connection
from perdure.views.history import from_entry, from_event

_EVENTS_IN_A_STEP = 1000


@dataclass
class _OpenCall:
    since: float
    entries: int = 0
    turns: int = 0


@dataclass
class _Mark:
    """The point up to which the history has been built."""

    seq: int = 0
    event_seq: int = 0
    open_calls: dict[int, _OpenCall] = field(default_factory=dict)
    has_ended: bool = False


@dataclass(frozen=True)
class Extension:
    after: int
    events: list[JsonObject]
    mark: _Mark


def after(connection: Connection, run_key: str, cursor: int, most: int) -> list[JsonObject]:
    query = "SELECT body FROM history WHERE run_key = ? AND seq > ? ORDER BY seq LIMIT ?"
    return [json.loads(body) for (body,) in connection.rows(query, run_key, cursor, most)]


def extension(connection: Connection, run_key: str) -> Extension | None:
    """Returns the next part of the history, if any. It only reads, so following an idle run blocks no writer."""
    if (mark := _mark(connection, run_key)).has_ended:
        return None
    fresh = events.after(connection, run_key, mark.event_seq, _EVENTS_IN_A_STEP)
    made = [each for event in fresh for each in _with_lead_up(connection, run_key, mark, event)]
    if len(fresh) < _EVENTS_IN_A_STEP:
        made += [each for number in mark.open_calls for each in _turns(connection, CallId(run_key, number), mark)]
    made.sort(key=lambda event: event["at"])
    mark.has_ended = any(isinstance(event, RunEnded) for event in fresh)
    if not (made or mark.has_ended) and (row := runs.by_key(connection, run_key)) and row.ended_at:
        made, mark.has_ended = [_ended_elsewhere(connection, run_key, row.ended_at)], True
    if not made:
        return None
    numbered = [{"seq": 0, **event} | {"seq": seq} for seq, event in enumerate(made, mark.seq + 1)]
    return Extension(mark.seq, numbered, replace(mark, seq=mark.seq + len(made)))


def extend(connection: Connection, run_key: str, more: Extension) -> None:
    if _mark(connection, run_key).seq == more.after:  # otherwise another reader has already added it
        rows = [(run_key, event["seq"], json.dumps(event)) for event in more.events]
        connection.run_for_each("INSERT INTO history VALUES (?, ?, ?)", rows)
        connection.run("DELETE FROM history_marks WHERE run_key = ?", run_key)
        connection.run("INSERT INTO history_marks VALUES (?, ?)", run_key, encode(more.mark))


def _mark(connection: Connection, run_key: str) -> _Mark:
    body = connection.value("SELECT body FROM history_marks WHERE run_key = ?", run_key)
    return decode(body, _Mark) if body else _Mark()


def _with_lead_up(connection: Connection, run_key: str, mark: _Mark, event: Event) -> list[JsonObject]:
    mark.event_seq, lead_up = event.seq, []
    match event:
        case CallStarted(call=number):
            mark.open_calls.setdefault(number, _OpenCall(event.at))
        case CallEnded(call=number, source=CallId() as source):
            earlier = runs.by_key(connection, source.run_key)
            origin = {"from_run": earlier and earlier.run_id, "from_call": source.number}
            lead_up = [{"at": event.at, "type": "reuse", "call": number, **origin}]
        case CallEnded(call=number) if number in mark.open_calls:
            turns = _turns(connection, CallId(run_key, number), mark)
            lead_up = [each | {"at": min(each["at"], event.at)} for each in turns]  # clocks may differ
            del mark.open_calls[number]
    return [*lead_up, from_event(event)]


def _turns(connection: Connection, call_id: CallId, mark: _Mark) -> list[JsonObject]:
    call, made = mark.open_calls[call_id.number], []
    entries = calls.transcript_of(connection, call_id, call.entries)
    call.entries += len(entries)
    for entry in entries[last_index_of(Resumed, entries) :]:
        call.turns = 0 if isinstance(entry, Restarted) else call.turns + isinstance(entry, ModelReply)
        at = max(entry.at, call.since)
        made += [{"at": at, "type": "", "call": call_id.number} | each for each in from_entry(entry, call.turns)]
    return made


def _ended_elsewhere(connection: Connection, run_key: str, at: float) -> JsonObject:
    """Returns a final event for a run that was terminated in Temporal, and so sent none of its own."""
    summary = runs.summary_of(connection, run_key)
    return {"at": at, "type": "run_ended", "status": "stopped", "reason": summary and summary.reason}
