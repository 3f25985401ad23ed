"""Exchanges the claims in a run's payloads for what they stand for. Nothing is found without its claim."""

import json
from collections.abc import Callable

from google.protobuf.json_format import Parse
from temporalio.api.common.v1 import Payload
from temporalio.api.sdk.v1 import ExternalStorageReference
from temporalio.converter import PayloadCodec

from perdure.common.values import JsonObject, encode
from perdure.model.calls import CallId
from perdure.replay.workflow.payloads import transcript_claim_of
from perdure.store import blobs, calls, results, runs
from perdure.store.connection import Connection
from perdure.store.database import Store

_REFERENCE = ExternalStorageReference.DESCRIPTOR.full_name.encode()


class Claims:
    def __init__(self, store: Store, namespace: str, codec: PayloadCodec | None) -> None:
        self._store, self._namespace, self._codec = store, namespace, codec

    async def encoded(self, payloads: list[Payload]) -> list[Payload]:
        return await self._codec.encode(payloads) if self._codec else payloads

    async def decoded(self, payload: Payload, most_bytes: int, link_to: Callable[[CallId], str]) -> Payload:
        """A reference that cannot be followed stays as it is. So does one to more than `most_bytes`."""
        if payload.metadata.get("messageType") == _REFERENCE:
            reference = Parse(payload.data, ExternalStorageReference(), ignore_unknown_fields=True)
            digest = reference.claim_data.get("blob", "")
            if (data := await self._store.read(blobs.payload, digest, self._namespace, most_bytes)) is None:
                return payload
            payload = Payload.FromString(data)
        if self._codec:
            [payload] = await self._codec.decode([payload])
        claim = transcript_claim_of(payload)
        if claim is not None and await self._store.read(self._is_valid, *claim):
            fields = {**json.loads(payload.data), "transcript_url": link_to(claim[0])}
            if "stored" in fields and "value" not in fields:
                fields |= await self._store.read(_stored_value, claim[0], most_bytes)
            payload.data = encode(fields).encode()
        return payload

    def _is_valid(self, connection: Connection, call_id: CallId, identity: str) -> bool:
        run = runs.by_key(connection, call_id.run_key)
        return run is not None and run.is_in(self._namespace) and calls.has_identity(connection, call_id, identity)


def _stored_value(connection: Connection, call_id: CallId, most_bytes: int) -> JsonObject:
    outcome = calls.outcome_of(connection, call_id)
    if outcome and outcome.stored and outcome.stored.size <= most_bytes:
        return {"value": results.whole(connection, outcome).value}
    return {}
