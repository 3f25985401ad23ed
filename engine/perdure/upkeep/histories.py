"""Finds and deletes what Temporal has of a run: each of its executions, and the workflows of its webhooks."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from perdure.settings.temporal import QUICK_TIMEOUT, describe_workflow
from perdure.store.runs import RunRow

_PATIENCE_SECONDS = 5


class Execution(NamedTuple):
    workflow_id: str
    run_id: str


async def stays_open(client: Client, workflow_id: str) -> bool:
    """Whether the workflow is open, and not just about to close: the store learns of a run's end before Temporal."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (described := await describe_workflow(client, workflow_id)) and described.is_open:
        if time.monotonic() > deadline:
            return True
        await asyncio.sleep(0.1)
    return False


async def lingers(client: Client, row: RunRow) -> bool:
    """Whether Temporal still has a run some seconds after it was asked to delete it."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (described := await describe_workflow(client, row.run_id)) and described.key == row.key:
        if time.monotonic() > deadline:
            return True
        await asyncio.sleep(0.1)
    return False


async def executions_of(client: Client, row: RunRow) -> list[Execution]:
    """Returns the run's executions, each after its children and predecessors, which only it leads to."""
    found: list[Execution] = []
    starts = [row.key]
    if (described := await describe_workflow(client, row.run_id)) and described.key == row.key:
        starts = [(await client.get_workflow_handle(row.run_id).describe()).run_id]  # the first may have expired
    seen = set(starts)
    while starts:
        found.append(own := Execution(row.run_id, starts.pop()))
        with _if_found():
            async for event in client.get_workflow_handle(row.run_id, run_id=own.run_id).fetch_history_events():
                before = event.workflow_execution_started_event_attributes.continued_execution_run_id
                after = event.workflow_execution_continued_as_new_event_attributes.new_execution_run_id
                starts += {before, after} - seen - {""}
                seen |= {before, after}
                if (child := event.child_workflow_execution_started_event_attributes.workflow_execution).run_id:
                    found.append(Execution(child.workflow_id, child.run_id))
    return found[::-1]


async def delete(client: Client, executions: Sequence[Execution]) -> bool:
    """Asks Temporal to delete the executions, which it does in the background. Returns False if it does not allow it."""
    try:
        for each in executions:
            execution = WorkflowExecution(workflow_id=each.workflow_id, run_id=each.run_id)
            request = DeleteWorkflowExecutionRequest(namespace=client.namespace, workflow_execution=execution)
            with _if_found():
                await client.workflow_service.delete_workflow_execution(request, retry=True, timeout=10 * QUICK_TIMEOUT)
    except RPCError as error:
        if error.status in (RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.UNIMPLEMENTED):
            return False
        raise
    return True


@contextmanager
def _if_found() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
