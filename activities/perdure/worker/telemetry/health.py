"""The endpoint of `perdure worker --health`."""

import asyncio
from collections.abc import Callable

from aiohttp import web
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from perdure.settings.temporal import QUICK_TIMEOUT
from perdure.store.database import Store

_SECONDS = QUICK_TIMEOUT.total_seconds()


class Health:
    """Whoever can reach the port reads the causes, so they quote no error. The worker's log has those."""

    def __init__(self, store: Store, client: Client, is_polling: Callable[[], bool]) -> None:
        self._store, self._client, self._is_polling = store, client, is_polling

    def application(self) -> web.Application:
        application = web.Application()
        application.add_routes([web.get("/", self._answer), web.get("/health", self._answer)])
        return application

    async def _answer(self, _request: web.Request) -> web.Response:
        store, temporal = await asyncio.gather(self._store_fault(), self._temporal_fault())
        faults = {"store": store, "temporal": temporal, "worker": None if self._is_polling() else "It is not polling."}
        checks = {name: fault or "ok" for name, fault in faults.items()}
        return web.json_response(checks, status=503 if any(faults.values()) else 200)

    async def _store_fault(self) -> str | None:
        try:  # a worker's store waits out an outage, however long that is
            await asyncio.wait_for(self._store.read(lambda db: db.value("SELECT 1 FROM runs LIMIT 1")), _SECONDS)
        except TimeoutError:
            return f"It did not answer within {_SECONDS:g} s."
        except Exception as error:
            return f"It cannot be used ({type(error).__name__}). Run perdure doctor."
        return None

    async def _temporal_fault(self) -> str | None:
        request = DescribeNamespaceRequest(namespace=self._client.namespace)
        try:
            await asyncio.wait_for(self._client.workflow_service.describe_namespace(request, retry=False), _SECONDS)
        except TimeoutError:
            return f"It did not answer within {_SECONDS:g} s."
        except RPCError as error:
            return f"A request for the namespace failed with {error.status.name}."
        return None
