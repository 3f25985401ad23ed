"""Finds the worker for a client that was given its own Temporal or store, and so may not start the local one."""

import asyncio
import time

from perdure.client.backend import Backend
from perdure.common.errors import Refused
from perdure.local.owner import FOR_OWNER
from perdure.local.services import running_services
from perdure.local.state import this_version

_FIRST_POLL_SECONDS = 5  # the program may have started its own worker a moment ago


def matches_local_worker(backend: Backend) -> bool:
    """Whether the local worker is running, on the client's Temporal and store, and needs no restart to upgrade it."""
    services, given = running_services(backend.home), backend.existing
    if services is None or given is None or backend.has_other_store or services.version != this_version():
        return False
    return (services.address, services.namespace) == (given["target_host"], given.get("namespace"))


async def require_worker(backend: Backend, task_queue: str) -> None:
    """Raises Refused unless a worker polls the queue."""
    if (given := backend.existing) is None:
        raise Refused(
            "No worker serves the store that this client was given: the local one writes to its home's store. "
            "Give the address of the Temporal whose workers use that store too.",
            code="no_worker",
        )
    deadline = time.monotonic() + _FIRST_POLL_SECONDS
    while all(each.endswith(FOR_OWNER) for each in await backend.sdk.workers(task_queue)):
        if time.monotonic() > deadline:
            raise Refused(
                f"No worker serves the task queue {task_queue} in the namespace {given.get('namespace')} at "
                f"{given['target_host']}, and a client that was given its own Temporal or store starts none. "
                "Start one there: perdure worker",
                code="no_worker",
            )
        await asyncio.sleep(0.2)
