"""Reads a run that is in Temporal but not in this store. It sees only what any Temporal client can see."""

import asyncio
from collections.abc import AsyncGenerator

from perdure.client.backend import Backend
from perdure.client.reading.reader import Update
from perdure.common.errors import Unreachable
from perdure.model import names
from perdure.model.summary import Summary
from perdure.store import deletions

_POLL_SECONDS = 1.0


class ForeignReader:
    def __init__(self, backend: Backend, run_id: str) -> None:
        self._backend, self._run_id = backend, run_id

    async def exists(self) -> bool:
        """False for a run that was deleted from this store, which Temporal may keep for a while."""
        try:
            described = await self._backend.describe(self._run_id) if self._run_id else None
        except Unreachable:
            if self._backend.existing:
                raise
            return False  # the local store has every run that has begun
        if described is None or described.workflow_type != names.WORKFLOW:
            return False
        return not await self._backend.store.read(deletions.is_recorded, described.key)

    async def check(self, *, settle: bool = False) -> Summary:
        described, sdk = await self._backend.describe(self._run_id), self._backend.sdk
        return await (sdk.open_summary if described and described.is_open else sdk.last_summary)(self._run_id)

    async def follow(self, *, from_start: bool) -> AsyncGenerator[Update, None]:
        while True:
            yield Update([], summary := await self.check(), {})
            if summary.has_ended:
                return
            await asyncio.sleep(_POLL_SECONDS)
