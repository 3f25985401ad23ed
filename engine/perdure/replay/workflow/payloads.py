"""The payloads that the workflow and its activities send each other, as readable JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from perdure.common.values import Json, JsonObject, decode, encode
from perdure.model.calls import Call, CallId, Earlier
from perdure.model.commands import EventBatch
from perdure.model.inputs import Input
from perdure.model.plan import Plan
from perdure.model.summary import Summary
from perdure.replay.core.totals import Totals

T = TypeVar("T")

EXTERNAL_FROM_BYTES = 16 << 10
INTERNAL_MARK = "perdure"
_TRANSCRIPT_CLAIM = "perdure-transcript"


@dataclass(frozen=True)
class Start:
    run_id: str
    run_key: str
    request: Json
    schedule: str | None = None
    tried: tuple[str, ...] = ()
    """The queues of the homes to which the run has been passed on."""

    def after(self, tried: Sequence[str]) -> "Start":
        return replace(self, tried=tuple(tried))


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    earlier: tuple[Earlier, ...] = ()
    earlier_blob: str | None = None
    """The digest of a blob that stands for `earlier`."""


@dataclass(frozen=True)
class Job:
    """The input of a call's activity. It is one payload, because each costs the SDK a trip through the sandbox."""

    call: Call
    batch: EventBatch


@dataclass(frozen=True)
class Closing:
    batch: EventBatch
    summary: Summary


@dataclass(frozen=True)
class Delivery:
    id: str
    run_key: str
    url: str
    body: JsonObject


@dataclass(frozen=True)
class Rollover:
    """The state that one execution passes to the next. A journal that is not stored follows as further arguments."""

    prepared: Prepared
    breaths: dict[int, int] = field(default_factory=dict)
    """The run's yields so far, as in `RecordedGuard.yields`."""
    inbox: tuple[Input, ...] = ()
    carried: Totals | None = None
    """The totals as of the last `continueWith`, which is then where the journal begins."""
    home_queue: str | None = None
    journal: tuple[str, ...] = ()
    """The digests of the journal's chunks in the store."""
    journal_length: int = 0
    """The number of inputs in those."""


def pack(value: object) -> RawValue:
    """Encodes a value as a payload that is marked as perdure's own. Only such payloads go to the store when large."""
    return RawValue(Payload(metadata={"encoding": b"json/plain", INTERNAL_MARK: b"1"}, data=encode(value).encode()))


def pack_bytes(data: bytes) -> RawValue:
    return RawValue(Payload(metadata={"encoding": b"binary/plain", INTERNAL_MARK: b"1"}, data=data))


def unpack(raw: RawValue, kind: type[T]) -> T:
    return decode(raw.payload.data or b"null", kind)


def with_transcript_claim(raw: RawValue, call: Call) -> RawValue:
    """Entitles whoever can read the payload to the call's transcript.

    To make up a claim takes the run's random key, and the call's identity, which is a hash of its whole task.
    """
    raw.payload.metadata[_TRANSCRIPT_CLAIM] = encode((call.id, call.identity)).encode()
    return raw


def transcript_claim_of(payload: Payload) -> tuple[CallId, str] | None:
    claim = payload.metadata.get(_TRANSCRIPT_CLAIM)
    return decode(claim, tuple[CallId, str]) if claim else None


def is_internal(payload: Payload) -> bool:
    return INTERNAL_MARK in payload.metadata
