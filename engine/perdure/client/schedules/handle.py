"""One schedule, as a program holds it."""

from typing import TYPE_CHECKING

from perdure.client.backend import Backend
from perdure.client.schedules.schedule import Schedule

if TYPE_CHECKING:
    from perdure.client.schedules.manager import ScheduleManager


def schedule_manager(backend: Backend) -> "ScheduleManager":
    from perdure.client.schedules.manager import ScheduleManager  # slow to import

    return ScheduleManager(backend)


class ScheduleHandle:
    def __init__(self, backend: Backend, name: str) -> None:
        self._schedules, self.name = schedule_manager(backend), name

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
