"""Which Temporal a client talks to: the user's own, or the local server of its home."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from perdure.common.errors import Refused, Unreachable
from perdure.local.diagnosis import trouble_in
from perdure.local.state import Services, read_services
from perdure.settings.home import Home
from perdure.settings.temporal import configured_temporal, temporal_settings

if TYPE_CHECKING:  # the SDK is slow to import
    from temporalio.client import Client as TemporalClient
    from temporalio.envconfig import ClientConnectConfig
else:
    TemporalClient = Any

__all__ = ["DEFAULT_NAMESPACE", "Endpoint", "Given", "TemporalClient"]

DEFAULT_NAMESPACE = "default"


@dataclass(frozen=True)
class Given:
    """What a program has passed to `Client.connect`. It beats the environment and config.toml."""

    address: str | None = None
    namespace: str | None = None
    store: str | None = None
    temporal: TemporalClient | None = None

    def __post_init__(self) -> None:
        for name, value in (("address", self.address), ("namespace", self.namespace), ("store", self.store)):
            if not (value is None or (isinstance(value, str) and value.strip())):
                remedy = "Give it as text, or leave it out." + " A Temporal client goes in temporal=." * (
                    name == "address"
                )
                raise Refused(f"{name} is empty, or is not text. {remedy}", code="invalid_option")
        if self.temporal is None:
            return
        from temporalio.client import Client

        if not isinstance(self.temporal, Client):
            message = f"temporal is a {type(self.temporal).__name__}. Give a connected temporalio.client.Client."
            raise Refused(message, code="invalid_option")
        if self.address or self.namespace:
            message = "A Temporal client has its own address and namespace. Leave out those two, or temporal."
            raise Refused(message, code="invalid_option")

    def connection(self) -> "ClientConnectConfig | None":
        """Returns the user's own Temporal, or None for the local server."""
        if self.temporal is not None:
            return {
                "target_host": self.temporal.service_client.config.target_host,
                "namespace": self.temporal.namespace,
            }
        if not (self.address or self.namespace):
            return configured_temporal()
        config = temporal_settings()
        namespace = self.namespace or config.get("namespace") or DEFAULT_NAMESPACE
        if address := self.address or config.get("target_host"):
            # A key or certificate that is configured for one server is never sent to another.
            kept = config if config.get("target_host") in (None, "", address) else {}
            return {**kept, "target_host": address, "namespace": namespace}
        if namespace != DEFAULT_NAMESPACE:
            message = f"The local server has no namespace {namespace!r}. Give the address of the Temporal that has."
            raise Refused(message, code="invalid_option")
        return None


class Endpoint:
    def __init__(self, home: Home, given: Given) -> None:
        self.home, self.given = home, given
        self.existing = given.connection()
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
