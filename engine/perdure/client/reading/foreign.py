"""Reads a run that is in Temporal but not in this store. It sees only what any Temporal client can see."""

import asyncio
from collections.abc import AsyncGenerator

from perdure.client.backend import Backend
from perdure.client.reading.reader import Update
from perdure.common.errors import Unreachable
from perdure.model import names
from perdure.model.summary import Summary
from perdure.settings.describe import WorkflowDescription
from perdure.store import deletions

_POLL_SECONDS = 1.0


class ForeignReader:
    def __init__(self, backend: Backend, run_id: str) -> None:
        self._backend, self._run_id = backend, run_id

    async def find(self) -> WorkflowDescription | None:
        """Returns None if there is no such run, or it was deleted from this store and Temporal has yet to drop it."""
        try:
            described = await self._backend.describe(self._run_id) if self._run_id else None
        except Unreachable:
            if self._backend.existing:
                raise
            return None  # the local store has every run that has begun
        if described is None or described.workflow_type != names.WORKFLOW:
            return None
        return None if await self._backend.store.read(deletions.is_recorded, described.key) else described

    async def check(self, *, settle: bool = False) -> Summary:
        return await self.summary(await self._backend.describe(self._run_id))

    async def summary(self, described: WorkflowDescription | None) -> Summary:
        sdk = self._backend.sdk
        return await (sdk.open_summary if described and described.is_open else sdk.last_summary)(self._run_id)

    async def follow(self, *, from_start: bool) -> AsyncGenerator[Update, None]:
        while True:
            yield Update([], summary := await self.check(), {})
            if summary.has_ended:
                return
            await asyncio.sleep(_POLL_SECONDS)
