"""Keeps perdure's large payloads in the store, and only a claim to each in Temporal's history."""

from collections.abc import Sequence
from dataclasses import replace

from temporalio.api.common.v1 import Payload
from temporalio.converter import (
    DataConverter,
    ExternalStorage,
    StorageDriver,
    StorageDriverClaim,
    StorageDriverRetrieveContext,
    StorageDriverStoreContext,
)

from perdure.store import blobs
from perdure.store.database import Store
from perdure.temporal.payloads import EXTERNAL_FROM_BYTES, is_internal


class StoreDriver(StorageDriver):
    def __init__(self, store: Store) -> None:
        self._store = store

    def name(self) -> str:
        return "perdure"

    async def store(self, context: StorageDriverStoreContext, payloads: Sequence[Payload]) -> list[StorageDriverClaim]:
        return [
            StorageDriverClaim({"blob": await self._store.write(blobs.put, each.SerializeToString())})
            for each in payloads
        ]

    async def retrieve(
        self, context: StorageDriverRetrieveContext, claims: Sequence[StorageDriverClaim]
    ) -> list[Payload]:
        return [Payload.FromString(await self._store.read(blobs.get, claim.claim_data["blob"])) for claim in claims]


def data_converter(store: Store) -> DataConverter:
    driver = StoreDriver(store)
    storage = ExternalStorage(
        drivers=[driver],
        driver_selector=lambda _context, payload: driver if is_internal(payload) else None,
        payload_size_threshold=EXTERNAL_FROM_BYTES,
    )
    return replace(DataConverter.default, external_storage=storage)
