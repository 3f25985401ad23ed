"""Keeps perdure's large payloads in the store, with only a reference to each in Temporal's history."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from temporalio.api.common.v1 import Payload
from temporalio.converter import (
    DataConverter,
    ExternalStorage,
    PayloadCodec,
    SerializationContext,
    StorageDriver,
    StorageDriverClaim,
    StorageDriverRetrieveContext,
    StorageDriverSelectContext,
    StorageDriverStoreContext,
    WithSerializationContext,
)

from perdure.replay.workflow.payloads import EXTERNAL_FROM_BYTES, INTERNAL_MARK, is_internal
from perdure.store import blobs
from perdure.store.database import Store


class StoreDriver(StorageDriver):
    def __init__(self, store: Store) -> None:
        self._store = store

    def name(self) -> str:
        return "perdure"

    async def store(self, context: StorageDriverStoreContext, payloads: Sequence[Payload]) -> list[StorageDriverClaim]:
        target = context.target
        owner = blobs.workflow(target.namespace, target.id or "") if target else blobs.workflow("", "")
        return [
            StorageDriverClaim({"blob": await self._store.write(blobs.put, each.SerializeToString(), owner)})
            for each in payloads
        ]

    async def retrieve(
        self, context: StorageDriverRetrieveContext, claims: Sequence[StorageDriverClaim]
    ) -> list[Payload]:
        return [Payload.FromString(await self._store.read(blobs.get, claim.claim_data["blob"])) for claim in claims]


class _MarkKeeper(PayloadCodec, WithSerializationContext):
    """Wraps a user's codec, which runs first and would otherwise hide the mark that identifies perdure's payloads."""

    def __init__(self, codec: PayloadCodec) -> None:
        self._codec = codec

    def with_context(self, context: SerializationContext) -> Self:
        is_aware = isinstance(codec := self._codec, WithSerializationContext)
        return type(self)(codec.with_context(context)) if is_aware else self  # type: ignore[attr-defined]

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        if not any(map(is_internal, payloads)):
            return await self._codec.encode(payloads)
        encoded = []
        for payload in payloads:
            for each in await self._codec.encode([payload]):
                if is_internal(payload):
                    each.metadata[INTERNAL_MARK] = b"1"
                encoded.append(each)
        return encoded

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return await self._codec.decode(payloads)


def data_converter(store: Store, theirs: DataConverter = DataConverter.default) -> DataConverter:
    """Returns a converter that keeps perdure's large payloads in the store, and treats all others as `theirs` does."""
    driver, other = StoreDriver(store), theirs.external_storage
    if other and any(isinstance(each, StoreDriver) for each in other.drivers):
        return theirs

    def select(context: StorageDriverSelectContext, payload: Payload) -> StorageDriver | None:
        if is_internal(payload):
            return driver if payload.ByteSize() >= EXTERNAL_FROM_BYTES else None
        if other is None or payload.ByteSize() < other.payload_size_threshold:
            return None
        return other.driver_selector(context, payload) if other.driver_selector else other.drivers[0]

    storage = ExternalStorage(
        drivers=[driver, *(other.drivers if other else ())],
        driver_selector=select,
        payload_size_threshold=min(EXTERNAL_FROM_BYTES, other.payload_size_threshold) if other else EXTERNAL_FROM_BYTES,
    )
    codec = theirs.payload_codec
    return replace(theirs, external_storage=storage, payload_codec=codec and _MarkKeeper(codec))
