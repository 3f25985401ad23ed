"""A client's way to the store and to Temporal."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from perdure.client import local_http
from perdure.client.standing import Standing
from perdure.common.errors import Unreachable
from perdure.local.config import load_config
from perdure.local.diagnosis import trouble_in
from perdure.local.home import Home
from perdure.local.server import configured_temporal
from perdure.local.state import Services, read_services
from perdure.store.database import Store

if TYPE_CHECKING:
    from perdure.client.schedules import Schedules
    from perdure.client.workflows import Workflows


class Backend:
    def __init__(self, home: Home, notify: Callable[[str], None]) -> None:
        self.home, self.notify = home, notify
        self.config = load_config(home)
        self.existing = configured_temporal()
        self.store = Store(self.config.store_url(home))

    @property
    def is_down(self) -> bool:
        """Whether the runs are local, and nothing is there to run them."""
        services = read_services(self.home)
        return self.existing is None and not (services and any(p.is_alive for p in services.processes.values()))

    @property
    def local_trouble(self) -> str | None:
        """What runs are waiting for, if the local services are up and cannot get on."""
        services = read_services(self.home)
        return trouble_in(self.home) if services and services.is_up else None

    @cached_property
    def workflows(self) -> "Workflows":
        from perdure.client.workflows import Workflows

        return Workflows(self)

    @cached_property
    def schedules(self) -> "Schedules":
        from perdure.client.schedules import Schedules

        return Schedules(self)

    def local_services(self) -> Services:
        if (services := read_services(self.home)) is None or self.is_down:
            raise Unreachable("No worker is running: the local services are down. Start them: perdure up")
        return services

    async def standing(self, run_id: str) -> Standing | None:
        """None if Temporal has no such workflow. Raises Unreachable at once."""
        described = await (
            self.workflows.describe(run_id) if self.existing else local_http.describe(self.local_services(), run_id)
        )
        return Standing.of(described) if described else None
