"""`ScheduleHandle`, through which a program reads and controls one schedule."""

from typing import TYPE_CHECKING

from perdure.client.backend import Backend
from perdure.client.schedules.schedule import Schedule

if TYPE_CHECKING:
    from perdure.client.schedules.manager import ScheduleManager


def schedule_manager(backend: Backend) -> "ScheduleManager":
    from perdure.client.schedules.manager import ScheduleManager  # slow to import

    return ScheduleManager(backend)


class ScheduleHandle:
    """A handle for reading and controlling one schedule."""

    def __init__(self, backend: Backend, name: str) -> None:
        self._schedules, self.name = schedule_manager(backend), name

    async def describe(self) -> Schedule:
        """Returns the schedule's current state. Raises Refused if it does not exist."""
        return await self._schedules.find(self.name)

    async def pause(self) -> Schedule:
        """Pauses the schedule. A run that is already open continues."""
        return await self._schedules.steer(self.name, "pause")

    async def unpause(self) -> Schedule:
        """Lets a paused schedule start runs again."""
        return await self._schedules.steer(self.name, "unpause")

    async def trigger(self) -> Schedule:
        """Starts a run now, if the schedule's `overlap` allows it."""
        return await self._schedules.steer(self.name, "trigger")

    async def remove(self) -> None:
        """Deletes the schedule, and keeps its runs."""
        await self._schedules.remove(self.name)
