"""What the parts of a client share: its configuration, the store, and the connection to Temporal."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from perdure.client.transport import http
from perdure.client.transport.endpoint import Endpoint, Given
from perdure.common.errors import Refused
from perdure.local.services import ensure_up, running_services
from perdure.local.state import Services
from perdure.model.location import RunLocation
from perdure.settings.config import load_config
from perdure.settings.describe import WorkflowDescription
from perdure.settings.home import Home
from perdure.store.database import Store

if TYPE_CHECKING:
    from perdure.client.transport.sdk import SdkTransport


class Backend(Endpoint):
    def __init__(self, home: Home, notify: Callable[[str], None], given: Given | None = None) -> None:
        self.notify, self.config = notify, load_config(home)
        super().__init__(home, given := given or Given())
        self.has_other_store = given.store not in (None, self.config.store_url(home))
        self.config = replace(self.config, store=given.store or self.config.store)
        self.store = Store(self.config.store_url(home))

    @property
    def namespace(self) -> str:
        return (self.existing or {}).get("namespace") or "default"

    @property
    def may_start_services(self) -> bool:
        """The local services follow the environment and config.toml, so a client that does not must not start them."""
        given = self.given
        return not (self.has_other_store or given.address or given.temporal or (given.namespace and self.existing))

    async def ensure_services(self, *, implicit: bool = True) -> Services:
        """Returns the local services, after starting them if they are down and this client may."""
        if self.may_start_services:
            return await ensure_up(self.home, implicit=implicit)
        if services := running_services(self.home):
            return services
        raise Refused(
            "The local services are down, and a client that was given its own Temporal or store starts none. "
            "Give the address of a Temporal that has a worker, or start them: perdure up",
            code="no_worker",
        )

    @cached_property
    def sdk(self) -> "SdkTransport":
        from perdure.client.transport.sdk import SdkTransport  # slow to import

        return SdkTransport(self, self.store, self.config.payload_codec)

    async def describe(self, run_id: str) -> WorkflowDescription | None:
        """Returns None if this Temporal has no such workflow. Raises Unreachable without retrying."""
        return await (self.sdk.describe(run_id) if self.existing else http.describe(self.local_services(), run_id))

    def is_own_server(self, location: RunLocation | None) -> bool:
        """Whether the location is this home's local server, even if that has lost its database since."""
        return self.existing is None and location is not None and location.local_home == self.home.full_name

    async def is_connected_to(self, location: RunLocation | None) -> bool:
        """Whether this client's Temporal is known to be the one at the location. Raises Unreachable."""
        if self.is_own_server(location):
            return True
        return bool(location and location.namespace_id and location.namespace_id == await self.sdk.namespace_id())
