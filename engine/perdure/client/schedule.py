"""One schedule, as a program holds it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from perdure.client.backend import Backend
from perdure.common.values import Json

Overlap = Literal["skip", "queue", "allow"]


@dataclass(frozen=True)
class Schedule:
    name: str
    when: str
    overlap: str
    paused: bool
    next_times: tuple[datetime, ...]
    recent_runs: tuple[str, ...]
    """Newest first."""
    skipped: int
    """How many times passed while a run was still open."""
    request: Json


class ScheduleHandle:
    def __init__(self, backend: Backend, name: str) -> None:
        self._schedules, self.name = backend.schedules, name

    async def describe(self) -> Schedule:
        return await self._schedules.find(self.name)

    async def pause(self) -> Schedule:
        """A run that is open goes on."""
        return await self._schedules.steer(self.name, "pause")

    async def unpause(self) -> Schedule:
        return await self._schedules.steer(self.name, "unpause")

    async def trigger(self) -> Schedule:
        """Starts a run now, as far as its `overlap` allows."""
        return await self._schedules.steer(self.name, "trigger")

    async def remove(self) -> None:
        """Its runs stay."""
        await self._schedules.remove(self.name)
