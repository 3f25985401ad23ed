"""Finds the user's own Temporal server if one is configured, connects to Temporal, and looks up workflows."""

import os
import sys
import time
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perdure.common.errors import Refused, Unreachable
from perdure.settings.describe import WorkflowDescription

if TYPE_CHECKING:  # the SDK is slow to import, and most commands can do without it
    from temporalio.client import Client
    from temporalio.envconfig import ClientConnectConfig


QUICK_TIMEOUT = timedelta(seconds=3)
_POLL_SECONDS = 75  # a worker's poll lasts a minute


def configured_temporal() -> "ClientConnectConfig | None":
    """Returns the connection that Temporal's own variables and profiles configure, or None if there is none."""
    return config if (config := temporal_settings()).get("target_host") else None


def temporal_settings() -> "ClientConnectConfig":
    """Returns whatever Temporal's own variables and profiles set, which need not include an address."""
    folder = "~/Library/Application Support" if sys.platform == "darwin" else os.environ.get("XDG_CONFIG_HOME")
    has_profiles = any(Path(each or "~/.config", "temporalio").expanduser().exists() for each in (folder, None))
    if not (has_profiles or any(name.startswith("TEMPORAL_") for name in os.environ)):
        return {}
    from temporalio.envconfig import ClientConfig

    try:
        return ClientConfig.load_client_connect_config()
    except RuntimeError as error:
        raise Refused(f"Temporal's client configuration is not valid: {error}", code="invalid_config") from None


async def connect(config: "ClientConnectConfig", **more: Any) -> "Client":
    from temporalio.client import Client

    try:
        return await Client.connect(**config, **more)
    except (RuntimeError, ValueError) as error:
        message = f"Temporal at {config['target_host']} did not answer. Check it, or TEMPORAL_ADDRESS. ({error})"
        raise Unreachable(message) from None


async def describe_workflow(client: "Client", run_id: str) -> WorkflowDescription | None:
    """Returns None if the namespace has no such workflow. Raises RPCError."""
    from google.protobuf.json_format import MessageToDict
    from temporalio.service import RPCError, RPCStatusCode

    try:
        described = await client.get_workflow_handle(run_id).describe(rpc_timeout=QUICK_TIMEOUT)
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND:
            return None
        raise
    return WorkflowDescription.of(MessageToDict(described.raw_description))


async def is_open(client: "Client", run_id: str, run_key: str) -> bool:
    """Whether the run is open in this namespace. It is True on an error, since stopping a healthy call wastes money."""
    from temporalio.service import RPCError

    try:
        described = await describe_workflow(client, run_id)
    except RPCError:
        return True
    return described is not None and described.is_open and described.key == run_key


async def namespace_id(client: "Client") -> str | None:
    """Returns the id of the client's namespace, or None if there is none or the client may not ask. Raises RPCError."""
    from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
    from temporalio.service import RPCError, RPCStatusCode

    request = DescribeNamespaceRequest(namespace=client.namespace)
    try:
        described = await client.workflow_service.describe_namespace(request, retry=True, timeout=QUICK_TIMEOUT)
    except RPCError as error:
        if error.status in (RPCStatusCode.NOT_FOUND, RPCStatusCode.PERMISSION_DENIED):
            return None
        raise
    return described.namespace_info.id


async def pollers(client: "Client", task_queue: str) -> list[str]:
    """Returns the identities of the workers that have polled for workflow tasks recently. Raises RPCError."""
    from temporalio.api.enums.v1 import TaskQueueType
    from temporalio.api.taskqueue.v1 import TaskQueue
    from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest

    queue, kind = TaskQueue(name=task_queue), TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW
    request = DescribeTaskQueueRequest(namespace=client.namespace, task_queue=queue, task_queue_type=kind)
    found = (await client.workflow_service.describe_task_queue(request, timeout=timedelta(seconds=30))).pollers
    return [each.identity for each in found if each.last_access_time.seconds > time.time() - _POLL_SECONDS]
