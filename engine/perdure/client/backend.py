"""What the parts of a client share: its configuration, the store, and the connection to Temporal."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from perdure.client.transport import http
from perdure.client.transport.endpoint import Endpoint
from perdure.model.location import RunLocation
from perdure.settings.config import load_config
from perdure.settings.describe import WorkflowDescription
from perdure.settings.home import Home
from perdure.store.database import Store

if TYPE_CHECKING:
    from perdure.client.transport.sdk import SdkTransport


class Backend(Endpoint):
    def __init__(self, home: Home, notify: Callable[[str], None]) -> None:
        self.notify, self.config = notify, load_config(home)
        super().__init__(home)
        self.store = Store(self.config.store_url(home))

    @cached_property
    def sdk(self) -> "SdkTransport":
        from perdure.client.transport.sdk import SdkTransport  # slow to import

        return SdkTransport(self, self.store)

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
