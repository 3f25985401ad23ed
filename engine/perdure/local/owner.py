"""Tells the runs and schedules of a home's owner from other people's, on a Temporal and a store that they share."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from perdure.model import names
from perdure.model.plan import Plan
from perdure.settings.home import Home
from perdure.settings.temporal import QUICK_TIMEOUT, describe_workflow
from perdure.store import runs, tickets
from perdure.store.database import Store

if TYPE_CHECKING:  # the SDK is slow to import
    from temporalio.client import Client

_PRIVATE = "perdure-own"
"""It differs from the default queue, since a `perdure worker` in the same home gets everyone's file work on that one's."""

FOR_OWNER = "/for-its-owner"
"""Ends the identity of a worker that polls a shared queue only to finish its owner's work there."""


def private_queue(home: Home) -> str:
    """It is the same whichever queue was asked for, so that changing that strands no run."""
    return home.own_queue(_PRIVATE)


def is_private(task_queue: str) -> bool:
    return task_queue.startswith(f"{_PRIVATE}@")


def other_workers(identities: Iterable[str], home: Home) -> list[str]:
    """Returns the pollers that take anyone's runs, except the home's local worker."""
    plain = (each.removesuffix(names.CODEC_MARK) for each in identities)
    return [each for each in plain if each != home.worker_identity and not each.endswith(FOR_OWNER)]


def is_owners(plan: Plan, home: Home) -> bool:
    """Whether the home admitted the run. If an earlier release did not record that, its folder being here must do."""
    return plan.home_queue == private_queue(home) if plan.home_queue else os.path.isdir(plan.options.workspace)


async def queues_of_runs(client: "Client", store: Store, home: Home) -> dict[str, bool]:
    """Returns the task queues of the owner's open runs. Raises RPCError.

    With each comes whether it has a run whose file work is sent there too, and not to its home's queue.
    """
    queues: dict[str, bool] = {}
    for row in await store.read(runs.unended, client.namespace):
        if is_owners(plan := await store.read(runs.plan_of, row.key), home):
            described = await describe_workflow(client, row.run_id)
            if described and described.is_open and described.key == row.key:
                queues[described.task_queue] = queues.get(described.task_queue) or plan.home_queue is None
    return queues


async def queues_of_schedules(client: "Client", store: Store, home: Home) -> set[str]:
    """Returns the task queues of the schedules that were added for a local worker, and can run here. Raises RPCError."""
    from temporalio.service import RPCError, RPCStatusCode

    queues = set()
    for name in await store.read(tickets.schedule_names, client.namespace):
        try:
            described = await client.get_schedule_handle(name).describe(rpc_timeout=QUICK_TIMEOUT)
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                continue
            raise
        start = described.raw_description.schedule.action.start_workflow
        if is_private(queue := start.task_queue.name):
            queues |= {queue} & {private_queue(home)}
        elif start.workflow_type.name == names.WORKFLOW:
            match await client.data_converter.decode(start.input.payloads):
                case [{"repo": str(repo)}] if repo in await store.read(tickets.served_repositories):
                    queues.add(queue)
                case [{"workspace": str(folder)}] if os.path.isdir(folder):
                    if os.path.realpath(folder) in await store.read(tickets.served_folders):
                        queues.add(queue)
    return queues
