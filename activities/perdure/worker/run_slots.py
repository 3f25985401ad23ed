"""Holds a run's calls back while older runs fill `max_active_runs`."""

import asyncio

from temporalio.client import Client

from perdure.settings.temporal import is_open
from perdure.store import runs
from perdure.store.database import Store
from perdure.store.record import CallRecord

_POLL_SECONDS = 0.5


class RunSlot:
    """One run's slot under `max_active_runs`. The run waits for older ones, and keeps the slot once it has it."""

    def __init__(self, store: Store, run_key: str) -> None:
        self._store, self._run_key = store, run_key
        self._is_held = self._is_late = False
        self._asking, self._polling = asyncio.Lock(), asyncio.Lock()

    async def wait(self, client: Client, most: int, record: CallRecord) -> None:
        if self._is_held:
            return
        async with self._asking:
            if not self._is_late and not self._is_held:
                self._is_held = await self._older_runs(client, most) < most
                self._is_late = not self._is_held
        if self._is_held:
            return
        await record.note_wait(f"older runs fill max_active_runs, which is {most}", _POLL_SECONDS)
        async with self._polling:
            while not self._is_held:
                await asyncio.sleep(_POLL_SECONDS)
                self._is_held = await self._older_runs(client, most) < most

    async def _older_runs(self, client: Client, most: int) -> int:
        count = 0
        for row in await self._store.read(runs.running_before, self._run_key):
            if count < most:
                count += await is_open(client, row.run_id, row.key)  # the store does not hear of a termination
        return count
