"""The requests that the supervisor makes of its Temporal namespace."""

import time
from datetime import timedelta

from temporalio.api.namespace.v1 import NamespaceConfig
from temporalio.api.workflowservice.v1 import UpdateNamespaceRequest
from temporalio.client import Client

from perdure.common.errors import Unreachable
from perdure.settings.search_attributes import add_label_attribute, has_label_attribute, is_searchable


async def prepare(client: Client, retention: timedelta) -> None:
    """Sets the local server's retention. Raises Unreachable or RPCError while the server is still starting."""
    if not await is_searchable(client):
        raise Unreachable("The server has not registered perdure's search attributes.")
    if not await has_label_attribute(client):  # an earlier release made the database
        await add_label_attribute(client)
    config = NamespaceConfig()
    config.workflow_execution_retention_ttl.FromTimedelta(retention)
    await client.workflow_service.update_namespace(UpdateNamespaceRequest(namespace=client.namespace, config=config))


async def is_busy(client: Client, lately_seconds: float) -> bool:
    """Whether a run is open or has just ended, or a schedule exists."""
    if (await client.count_workflows(_open_lately(lately_seconds))).count:
        return True
    return any([True async for _ in await client.list_schedules()])


async def is_queue_busy(client: Client, task_queue: str, lately_seconds: float) -> bool:
    return (await client.count_workflows(f"TaskQueue = '{task_queue}' AND ({_open_lately(lately_seconds)})")).count > 0


def _open_lately(seconds: float) -> str:
    since = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - seconds))
    return f"ExecutionStatus = 'Running' OR CloseTime > '{since}'"
