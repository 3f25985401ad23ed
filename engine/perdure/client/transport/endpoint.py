"""Which Temporal a client talks to: the user's own, or the local server of its home."""

from perdure.common.errors import Unreachable
from perdure.local.diagnosis import trouble_in
from perdure.local.state import Services, read_services
from perdure.settings.home import Home
from perdure.settings.temporal import configured_temporal


class Endpoint:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.existing = configured_temporal()
        """The user's own Temporal, or None if the client uses the local server."""

    @property
    def is_down(self) -> bool:
        """Whether the client uses the local server, and none of the local services is running."""
        services = read_services(self.home)
        return self.existing is None and not (services and any(p.is_alive for p in services.processes.values()))

    @property
    def local_trouble(self) -> str | None:
        """The problem that is blocking the local services, if they are up and there is one."""
        services = read_services(self.home)
        return trouble_in(self.home) if services and services.is_up else None

    def local_services(self) -> Services:
        if (services := read_services(self.home)) is None or self.is_down:
            raise Unreachable("No worker is running: the local services are down. Start them: perdure up")
        return services
