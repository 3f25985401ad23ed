"""A client's way to the store and to Temporal."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import timedelta

from temporalio.client import Client as Temporal
from temporalio.envconfig import ClientConnectConfig
from temporalio.service import RPCError

from perdure.common.errors import Unreachable
from perdure.local.config import load_config
from perdure.local.home import Home
from perdure.local.large_payloads import data_converter
from perdure.local.server import configured_temporal, connect
from perdure.local.state import read_services
from perdure.store.database import Store

RPC_TIMEOUT = timedelta(seconds=30)
_RESTART_SECONDS = 20


class Backend:
    def __init__(self, home: Home, notify: Callable[[str], None]) -> None:
        self.home, self.notify = home, notify
        self.config = load_config(home)
        self.existing = configured_temporal()
        self.store = Store(self.config.store_url(home))
        self._connections: dict[str, Temporal] = {}

    @property
    def is_down(self) -> bool:
        """Whether the runs are local, and nothing is there to run them."""
        services = read_services(self.home)
        return self.existing is None and not (services and any(p.is_alive for p in services.processes.values()))

    @asynccontextmanager
    async def temporal(self, *, patient: bool = True) -> AsyncIterator[Temporal]:
        """Raises Unreachable. It starts nothing, but when `patient` it waits for a server that is being restarted."""
        deadline = time.monotonic() + (_RESTART_SECONDS if patient and self.existing is None else 0)
        while True:
            try:
                client = await self._connection()
                break
            except Unreachable:
                if self.is_down or time.monotonic() >= deadline:
                    raise
                await asyncio.sleep(0.1)
        try:
            yield client
        except RPCError as error:
            raise Unreachable(
                f"Temporal at {client.service_client.config.target_host} failed: {error.message}"
            ) from None

    async def _connection(self) -> Temporal:
        services = read_services(self.home)
        if self.existing is None and (services is None or self.is_down):
            raise Unreachable("The local services are down. Start them: perdure up")
        config = self.existing or ClientConnectConfig(target_host=services.address if services else "")
        if (address := config["target_host"]) not in self._connections:
            self._connections[address] = await connect(config, converter=data_converter(self.store))
        return self._connections[address]
