"""Calls: who holds each one, what it has spent, and how it ended.

One worker at a time holds a call's lease. Each holder has a higher epoch than the last, and every write names
its epoch, so a worker that has lost the lease can change nothing.
"""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from sqlalchemy import ColumnElement, Connection, Row, bindparam, func, insert, literal, select, update

from perdure.common.values import Json, JsonObject, decode, encode
from perdure.run.calls import Call, CallId, Outcome, Usage
from perdure.run.spending import NANO, Amount, Quote, allot
from perdure.store import ledger
from perdure.store.database import insert_new
from perdure.store.tables import calls, entries

LEASE_SECONDS = 6.0

_THIS_CALL = (calls.c.run_key == bindparam("key")) & (calls.c.number == bindparam("call"))
_READ = select(calls).where(_THIS_CALL)
_CREATE = insert_new(calls).execution_options(preserve_rowcount=True)
_UPDATE = update(calls).where(_THIS_CALL)
_FENCED = _UPDATE.where(calls.c.epoch == bindparam("fence"))
_FENCED_AND_WANTED = _FENCED.where(~calls.c.revoked)
_APPEND = insert(entries)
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
    transcript: list[JsonObject]


@dataclass(frozen=True)
class HeldElsewhere:
    lease_until: float


@dataclass(frozen=True)
class Addition:
    """Entries for the end of a transcript."""

    first_seq: int
    entries: Sequence[JsonObject]


def acquire(
    connection: Connection, call_id: CallId, call: Call | None, owner: str, *, overdue: float | None
) -> Acquired | HeldElsewhere | Outcome:
    """Another worker's lease is taken only if it still ends at `overdue`, where the caller saw it stand."""
    lease = {"owner": owner, "lease_until": time.time() + LEASE_SECONDS}
    identity = {"identity": call.identity} if call else {}
    if connection.execute(_CREATE, _new_row(call_id) | lease | identity | {"epoch": 1}).rowcount:
        transcript = _continue(connection, call_id, call.continues) if call and call.continues else []
        return Acquired(Lease(call_id, 1), False, Usage(), transcript)
    row = connection.execute(_READ, _named(call_id)).one()
    if row.outcome:
        return decode(row.outcome, Outcome)
    if row.owner not in (None, owner) and row.lease_until != overdue:
        return HeldElsewhere(row.lease_until)
    usage = _charge_lost_request(connection, row)
    connection.execute(_UPDATE, _named(call_id) | _FREE | lease | {"epoch": row.epoch + 1, "usage": encode(usage)})
    return Acquired(Lease(call_id, row.epoch + 1), row.revoked, usage, transcript_of(connection, call_id))


def renew(connection: Connection, owner: str) -> dict[Lease, bool]:
    """The owner's leases, and whether each call has been revoked."""
    renewed = update(calls).where(calls.c.owner == owner).values(lease_until=time.time() + LEASE_SECONDS)
    rows = connection.execute(renewed.returning(calls.c.run_key, calls.c.number, calls.c.epoch, calls.c.revoked))
    return {Lease(CallId(run_key, number), epoch): revoked for run_key, number, epoch, revoked in rows}


def free_leases(connection: Connection, worker_identity: str) -> None:
    """Of every process that has had this identity. The next holder charges what they had reserved."""
    held = calls.c.owner.startswith(f"{worker_identity}/", autoescape=True)
    connection.execute(update(calls).where(held).values(owner=None))


def revoke(connection: Connection, call_ids: Sequence[CallId]) -> None:
    for call_id in call_ids:
        connection.execute(_CREATE, _new_row(call_id))  # so that an attempt which is on its way finds it revoked
        connection.execute(_UPDATE, _named(call_id) | {"revoked": True})


def append(connection: Connection, lease: Lease, addition: Addition, *, if_wanted: bool = False) -> None:
    if if_wanted:
        ledger.account(connection, lease.call.run_key).raise_if_held()
    _update(connection, lease, {"waiting_for": None}, addition, if_wanted=if_wanted)


def reserve(connection: Connection, lease: Lease, addition: Addition, quote: Quote) -> Amount | None:
    reservation = allot(ledger.account(connection, lease.call.run_key), quote)
    held = reservation or Amount()
    values = {"held_tokens": held.tokens, "held_cost": held.cost, "waiting_for": None}
    _update(connection, lease, values, addition, if_wanted=True)
    ledger.move(connection, lease.call.run_key, hold=held, spend=Amount())
    return reservation


def settle(connection: Connection, lease: Lease, addition: Addition, held: Amount, spent: Amount, usage: Usage) -> None:
    """`usage` is the call's whole, this request included."""
    _update(connection, lease, {"held_tokens": 0, "held_cost": 0, "usage": encode(usage)}, addition)
    ledger.move(connection, lease.call.run_key, hold=-held, spend=spent)


def note_wait(connection: Connection, lease: Lease, cause: str, until: float) -> None:
    _update(connection, lease, {"waiting_for": cause, "waiting_until": until}, Addition(0, ()))


def release(connection: Connection, lease: Lease, addition: Addition, outcome: Outcome | None) -> Outcome | None:
    """Gives the lease up, and keeps the outcome if it is final. It comes back with the call's usage."""
    usage = _charge_lost_request(connection, connection.execute(_READ, _named(lease.call)).one())
    outcome = outcome and msgspec.structs.replace(outcome, usage=usage)
    final = encode(outcome) if outcome and outcome.status != "held" else None
    _update(connection, lease, _FREE | {"usage": encode(usage), "outcome": final}, addition)
    return outcome


def lost_usage(held: Amount) -> Usage:
    return Usage(
        cost_usd=held.cost / NANO, cost_estimated=True, requests=1, lost_requests=1, lost_output_tokens=held.tokens
    )


def transcript_of(connection: Connection, call_id: CallId) -> list[JsonObject]:
    query = select(entries.c.body).where(entries.c.run_key == call_id.run_key, entries.c.call == call_id.number)
    return [json.loads(body) for body in connection.scalars(query.order_by(entries.c.seq))]


def unfinished(connection: Connection, run_key: str) -> list[CallId]:
    query = select(calls.c.number).where(calls.c.run_key == run_key, calls.c.outcome.is_(None))
    return [CallId(run_key, number) for number in connection.scalars(query)]


def all_usage(connection: Connection, run_key: str) -> dict[int, Usage]:
    return _usage(connection, calls.c.run_key == run_key)


def open_usage(connection: Connection, run_key: str) -> dict[int, Usage]:
    return _usage(connection, (calls.c.run_key == run_key) & calls.c.outcome.is_(None))


def _usage(connection: Connection, condition: ColumnElement[bool]) -> dict[int, Usage]:
    rows = connection.execute(select(calls.c.number, calls.c.usage).where(condition))
    return {number: decode(usage, Usage) for number, usage in rows if usage}


def commonest_wait(connection: Connection, run_key: str) -> tuple[str, float, int] | None:
    """The commonest cause that the run's calls wait for, until when, and how many do."""
    waiting = select(calls.c.waiting_for, func.max(calls.c.waiting_until), func.count()).where(
        calls.c.run_key == run_key, calls.c.outcome.is_(None), calls.c.waiting_for.is_not(None)
    )
    rows = connection.execute(waiting.group_by(calls.c.waiting_for).order_by(func.count().desc())).all()
    return (rows[0][0], rows[0][1], sum(row[2] for row in rows)) if rows else None


def _named(call_id: CallId) -> JsonObject:
    return {"key": call_id.run_key, "call": call_id.number}


def _new_row(call_id: CallId) -> JsonObject:
    return {"run_key": call_id.run_key, "number": call_id.number, "epoch": 0, "revoked": False, **_FREE}


def _update(
    connection: Connection, lease: Lease, values: JsonObject, addition: Addition, *, if_wanted: bool = False
) -> None:
    named = _named(lease.call)
    if not connection.execute(
        _FENCED_AND_WANTED if if_wanted else _FENCED, named | values | {"fence": lease.epoch}
    ).rowcount:
        raise Revoked if connection.execute(_READ, named).one().epoch == lease.epoch else LeaseLost
    if addition.entries:
        place = {"run_key": lease.call.run_key, "call": lease.call.number}
        numbered = enumerate(addition.entries, addition.first_seq)
        connection.execute(_APPEND, [{**place, "seq": seq, "body": json.dumps(entry)} for seq, entry in numbered])


def _charge_lost_request(connection: Connection, row: Row[*tuple[Json, ...]]) -> Usage:
    """A reservation that was never settled belongs to a request whose reply was lost."""
    usage = decode(row.usage, Usage) if row.usage else Usage()
    if not row.held_tokens:
        return usage
    held = Amount(row.held_tokens, row.held_cost)
    ledger.move(connection, row.run_key, hold=-held, spend=held)
    return usage + lost_usage(held)


def _continue(connection: Connection, call_id: CallId, earlier: CallId) -> list[JsonObject]:
    copied = select(literal(call_id.run_key), literal(call_id.number), entries.c.seq, entries.c.body).where(
        entries.c.run_key == earlier.run_key, entries.c.call == earlier.number
    )
    copy = insert(entries).from_select(["run_key", "call", "seq", "body"], copied)
    count = connection.execute(copy.execution_options(preserve_rowcount=True)).rowcount
    append(connection, Lease(call_id, 1), Addition(count, [{"type": "resumed", "at": time.time()}]))
    return transcript_of(connection, call_id)
