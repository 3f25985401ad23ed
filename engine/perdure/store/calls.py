"""Queries on calls: which worker holds each one, what it has spent, and how it ended.

One worker at a time holds a call's lease. Each holder has a higher epoch than the last, and every write names
its epoch, so a worker that has lost the lease can change nothing.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from perdure.common.values import JsonObject, decode, encode
from perdure.model.calls import Call, CallId, Outcome, Usage
from perdure.model.entries import Entry, Restarted, Resumed, unreported_command
from perdure.store import continuation, ledger, results
from perdure.store.connection import Connection
from perdure.store.spending import Amount, Quote, Reservation, allot, spent_by

LEASE_SECONDS = 6.0

_THIS_CALL = "run_key = ? AND number = ?"
_FREE = {"owner": None, "lease_until": 0.0, "held_tokens": 0, "held_cost": 0, "waiting_for": None}


class LeaseLost(Exception):
    """Another worker has the call now."""


class Revoked(Exception):
    """The run no longer wants the call."""


@dataclass(frozen=True)
class Lease:
    call: CallId
    epoch: int


@dataclass(frozen=True)
class Acquired:
    lease: Lease
    is_revoked: bool
    usage: Usage
    transcript: list[Entry]
    lost: Usage = field(default_factory=Usage)
    """The part of `usage` that has just been charged, for a request that the last holder left open."""
    abandoned_at: float = 0.0
    """When the last holder's lease ended, if it never released it."""


@dataclass(frozen=True)
class HeldElsewhere:
    lease_until: float


@dataclass(frozen=True)
class Addition:
    """Entries to append to a transcript."""

    first_seq: int
    entries: Sequence[Entry]
    by_reference: bool = False
    """Whether a large result, here or in the outcome, is stored as a blob. An earlier release would read it as null."""


class _Row(NamedTuple):
    owner: str | None
    epoch: int
    restarts: int
    lease_until: float
    revoked: bool
    held_tokens: int
    held_cost: int
    held_input_cost: int
    held_since: float
    usage: str | None
    outcome: str | None


def acquire(
    connection: Connection, call_id: CallId, call: Call | None, owner: str, *, overdue: float | None
) -> Acquired | HeldElsewhere | Outcome:
    """Takes a call's lease, unless the call has an outcome or another worker holds it.

    Another worker's lease is taken only if it still ends at `overdue`, the expiry that the caller last saw.
    """
    until = time.time() + LEASE_SECONDS
    if connection.run(
        "INSERT INTO calls (run_key, number, identity, owner, lease_until, epoch) VALUES (?, ?, ?, ?, ?, 1) ON CONFLICT DO NOTHING",
        *(call_id.run_key, call_id.number, call and call.identity, owner, until),
    ):
        transcript = _continue(connection, call_id, call.continues) if call and call.continues else []
        return Acquired(Lease(call_id, 1), False, Usage(), transcript)
    row = _row(connection, call_id)
    if row.outcome and call and call.restarts > row.restarts:
        row = _reopen(connection, call, row.epoch, decode(row.outcome, Outcome))
    if row.outcome:
        return results.read_outcome(connection, row.outcome)
    if row.owner not in (None, owner) and row.lease_until != overdue:
        return HeldElsewhere(row.lease_until)
    usage, lost = _charge_lost_request(connection, call_id, row, row.lease_until)
    taken = {"owner": owner, "lease_until": until, "epoch": row.epoch + 1, "usage": encode(usage)}
    _update(connection, Lease(call_id, row.epoch), _FREE | taken, Addition(0, ()))
    transcript = transcript_of(connection, call_id)
    return Acquired(Lease(call_id, row.epoch + 1), bool(row.revoked), usage, transcript, lost, row.lease_until)


def renew(connection: Connection, owner: str, leases: Sequence[Lease]) -> dict[Lease, bool]:
    """Extends these leases and no others, so that one which the owner has dropped runs out.

    Returns the leases that the owner still has, and whether each call has been revoked.
    """
    until = time.time() + LEASE_SECONDS
    connection.run_for_each(
        f"UPDATE calls SET lease_until = ? WHERE {_THIS_CALL} AND epoch = ? AND owner = ?",
        [(until, lease.call.run_key, lease.call.number, lease.epoch, owner) for lease in leases],
    )
    rows = connection.rows("SELECT run_key, number, epoch, revoked FROM calls WHERE owner = ?", owner)
    return {Lease(CallId(run_key, number), epoch): bool(revoked) for run_key, number, epoch, revoked in rows}


def free_leases(connection: Connection, worker_identity: str) -> None:
    """Frees the leases of every process that has had this identity. The next holder charges their reservations."""
    prefix = f"{worker_identity}/"
    connection.run(
        "UPDATE calls SET owner = NULL WHERE owner IS NOT NULL AND substr(owner, 1, ?) = ?", len(prefix), prefix
    )


def revoke(connection: Connection, call_ids: Sequence[CallId]) -> None:
    """Marks calls as revoked.

    A call that has no row gets one, so that an attempt that starts later finds it revoked.
    """
    connection.run_for_each(
        "INSERT INTO calls (run_key, number, revoked) VALUES (?, ?, TRUE) ON CONFLICT (run_key, number) DO UPDATE SET revoked = TRUE",
        [(call_id.run_key, call_id.number) for call_id in call_ids],
    )


def append(connection: Connection, lease: Lease, addition: Addition, *, if_wanted: bool = False) -> None:
    if if_wanted:
        ledger.account(connection, lease.call.run_key).raise_if_held()
    _update(connection, lease, {"waiting_for": None}, addition, if_wanted=if_wanted)


def reserve(connection: Connection, lease: Lease, addition: Addition, quote: Quote) -> Reservation | None:
    reservation = allot(ledger.account(connection, lease.call.run_key), quote)
    held = reservation or Reservation()
    values: JsonObject = {f"held_{name}": value for name, value in vars(held).items()} | {"waiting_for": None}
    values["lease_until"] = time.time() + LEASE_SECONDS  # which bounds the request's cost after a crash
    _update(connection, lease, values, addition, if_wanted=True)
    ledger.move(connection, lease.call.run_key, hold=held, spend=Amount())
    return reservation


def settle(connection: Connection, lease: Lease, addition: Addition, held: Amount, spent: Amount, usage: Usage) -> None:
    """Replaces a request's reservation with what it spent. `usage` is the call's total, including this request."""
    _update(
        connection, lease, {"held_tokens": 0, "held_cost": 0, "waiting_for": None, "usage": encode(usage)}, addition
    )
    ledger.move(connection, lease.call.run_key, hold=-held, spend=spent)


def note_wait(connection: Connection, lease: Lease, cause: str | None, until: float) -> None:
    _update(connection, lease, {"waiting_for": cause, "waiting_until": until}, Addition(0, ()))


def release(connection: Connection, lease: Lease, addition: Addition, outcome: Outcome | None) -> Outcome | None:
    """Releases the lease, and stores the outcome if it is final. Returns the outcome with the call's usage added."""
    usage, _ = _charge_lost_request(connection, lease.call, _row(connection, lease.call), time.time())
    outcome = outcome and msgspec.structs.replace(outcome, usage=usage)
    if outcome and addition.by_reference and (stored := results.put(connection, lease.call.run_key, outcome.value)):
        outcome = msgspec.structs.replace(outcome, stored=stored)
    final = encode(outcome.by_reference()) if outcome and outcome.status != "held" else None
    _update(connection, lease, _FREE | {"usage": encode(usage), "outcome": final}, addition)
    return outcome


def transcript_of(connection: Connection, call_id: CallId, first_seq: int = 0) -> list[Entry]:
    query = "SELECT body FROM entries WHERE run_key = ? AND call = ? AND seq >= ? ORDER BY seq"
    rows = connection.rows(query, call_id.run_key, call_id.number, first_seq)
    return [results.read_entry(connection, body) for (body,) in rows]


def transcripts_of(connection: Connection, call_ids: Iterable[CallId]) -> dict[CallId, list[Entry]]:
    query = "SELECT call, body FROM entries WHERE run_key = ? AND call IN ({}) ORDER BY call, seq"
    found: dict[CallId, list[Entry]] = {}
    for call_id, body in _bodies(connection, query, call_ids):
        found.setdefault(call_id, []).append(results.read_entry(connection, body))
    return found


def outcome_of(connection: Connection, call_id: CallId) -> Outcome | None:
    """Returns the call's outcome, if it has one, with a large value left in its blob."""
    body = connection.value(f"SELECT outcome FROM calls WHERE {_THIS_CALL}", call_id.run_key, call_id.number)
    return decode(body, Outcome) if body else None


def outcomes_of(connection: Connection, call_ids: Iterable[CallId]) -> dict[CallId, Outcome]:
    query = "SELECT number, outcome FROM calls WHERE run_key = ? AND number IN ({})"
    bodies = _bodies(connection, query, call_ids)
    return {call_id: results.read_outcome(connection, body) for call_id, body in bodies if body}


def has_identity(connection: Connection, call_id: CallId, identity: str) -> bool:
    query = f"SELECT 1 FROM calls WHERE {_THIS_CALL} AND identity = ?"
    return bool(connection.rows(query, call_id.run_key, call_id.number, identity))


def is_wanted(connection: Connection, call_id: CallId) -> bool:
    query = f"SELECT 1 FROM calls WHERE {_THIS_CALL} AND outcome IS NULL AND NOT revoked"
    return bool(connection.value(query, call_id.run_key, call_id.number))


def ended_among(connection: Connection, run_key: str, numbers: Sequence[int]) -> list[int]:
    query = "SELECT number, 1 FROM calls WHERE run_key = ? AND number IN ({}) AND outcome IS NOT NULL"
    return [call.number for call, _ in _bodies(connection, query, (CallId(run_key, each) for each in numbers))]


def unfinished(connection: Connection, run_key: str) -> list[CallId]:
    rows = connection.rows("SELECT number FROM calls WHERE run_key = ? AND outcome IS NULL", run_key)
    return [CallId(run_key, number) for (number,) in rows]


def usage_by_call(connection: Connection, run_key: str, *, only_open: bool) -> dict[int, Usage]:
    query = "SELECT number, usage FROM calls WHERE run_key = ?" + " AND outcome IS NULL" * only_open
    return {number: decode(usage, Usage) for number, usage in connection.rows(query, run_key) if usage}


def commonest_wait(connection: Connection, run_key: str) -> tuple[str, float, int] | None:
    """Returns the most common reason why the run's calls are waiting, until when, and how many are waiting in all."""
    rows = connection.rows(
        "SELECT waiting_for, MAX(waiting_until), COUNT(*) FROM calls "
        "WHERE run_key = ? AND outcome IS NULL AND waiting_for IS NOT NULL GROUP BY waiting_for ORDER BY 3 DESC",
        run_key,
    )
    return (rows[0][0], rows[0][1], sum(row[2] for row in rows)) if rows else None


def _bodies(connection: Connection, query: str, call_ids: Iterable[CallId]) -> Iterator[tuple[CallId, str]]:
    """Runs a query once for each run that the calls are in. Its `{}` stands for their numbers."""
    by_run: dict[str, list[int]] = {}
    for call_id in call_ids:
        by_run.setdefault(call_id.run_key, []).append(call_id.number)
    for run_key, numbers in by_run.items():
        for number, body in connection.rows(query.format(", ".join("?" * len(numbers))), run_key, *numbers):
            yield CallId(run_key, number), body


def _row(connection: Connection, call_id: CallId) -> _Row:
    query = f"SELECT {', '.join(_Row._fields)} FROM calls WHERE {_THIS_CALL}"
    return _Row(*connection.rows(query, call_id.run_key, call_id.number)[0])


def _update(
    connection: Connection, lease: Lease, values: JsonObject, addition: Addition, *, if_wanted: bool = False
) -> None:
    place = lease.call.run_key, lease.call.number
    update = f"UPDATE calls SET {' = ?, '.join(values)} = ? WHERE {_THIS_CALL} AND epoch = ?"
    if not connection.run(update + " AND NOT revoked" * if_wanted, *values.values(), *place, lease.epoch):
        raise Revoked if _row(connection, lease.call).epoch == lease.epoch else LeaseLost
    if entries := addition.entries:
        if addition.by_reference:
            entries = [results.entry_by_reference(connection, lease.call.run_key, each) for each in entries]
        rows = [(*place, seq, encode(entry)) for seq, entry in enumerate(entries, addition.first_seq)]
        connection.run_for_each("INSERT INTO entries VALUES (?, ?, ?, ?)", rows)


def _charge_lost_request(connection: Connection, call_id: CallId, row: _Row, end: float) -> tuple[Usage, Usage]:
    """Charges any unsettled reservation as a request that was open until `end`. Returns the call's usage, and that part."""
    usage = decode(row.usage, Usage) if row.usage else Usage()
    if not row.held_tokens:
        return usage, Usage()
    held = Reservation(row.held_tokens, row.held_cost, row.held_input_cost, row.held_since)
    ledger.move(connection, call_id.run_key, hold=-held, spend=spent_by(lost := held.lost_at(end)))
    return usage + lost, lost


def _reopen(connection: Connection, call: Call, epoch: int, before: Outcome) -> _Row:
    marker = Restarted(before.wrote)
    values = {"outcome": None, "revoked": False, "restarts": call.restarts, "identity": call.identity}
    _update(connection, Lease(call.id, epoch), values, Addition(len(transcript_of(connection, call.id)), [marker]))
    return _row(connection, call.id)


def _continue(connection: Connection, call_id: CallId, earlier: CallId) -> list[Entry]:
    entries = transcript_of(connection, earlier)
    if earlier.number in continuation.pending_restarts(connection, earlier.run_key):
        entries.append(Restarted(writes=False))
    is_cut_off = unreported_command(entries) is not None
    entries.append(Resumed(is_cut_off and continuation.was_reported(connection, earlier, call_id.run_key)))
    append(connection, Lease(call_id, 1), Addition(0, entries))
    return entries
