"""`perdure.activity`: starts, follows and cancels the workflow that runs an activity of the user's."""

import asyncio
from contextlib import suppress

from temporalio.api.enums.v1 import PendingActivityState, PendingWorkflowTaskState
from temporalio.client import Client, WorkflowHandle
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from perdure.common.text import one_line
from perdure.model import names
from perdure.model.calls import ActivityTask, CallId, Outcome
from perdure.model.entries import ActivityOrdered
from perdure.store import calls
from perdure.store.connection import Connection
from perdure.store.record import CallRecord
from perdure.worker.calls.activity_endings import ending_of

_ID_PREFIX = "perdure-activity-"
_FIRST_LOOK_SECONDS, _RAREST_LOOK_SECONDS, _RETRY_SECONDS = 2.0, 15.0, 2.0


async def call_activity(task: ActivityTask, record: CallRecord, client: Client, run_id: str) -> Outcome:
    """The workflow's id follows from the call's, so however often this begins again, the activity is scheduled once."""
    while True:
        try:
            return await _call(task, record, client, run_id)
        except RPCError as error:
            await record.note_wait(f"Temporal cannot be asked about the activity {task.name}: {error}", _RETRY_SECONDS)
            await asyncio.sleep(_RETRY_SECONDS)


async def _call(task: ActivityTask, record: CallRecord, client: Client, run_id: str) -> Outcome:
    own_id = f"{_ID_PREFIX}{record.lease.call.run_key}-{record.lease.call.number}"
    order = record.latest(ActivityOrdered)
    if order and order.workflow_id != own_id:  # an earlier run was cut off, and its activity may have gone on
        try:
            if (outcome := await _follow(order, record, client)).status == "succeeded":
                return outcome
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
    if not order or order.workflow_id != own_id:
        await record.begin(order := ActivityOrdered(own_id, task))
    with suppress(WorkflowAlreadyStartedError):
        await client.start_workflow(
            names.ACTIVITY_WORKFLOW,
            id=own_id,
            task_queue=(await client.get_workflow_handle(run_id).describe()).task_queue,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            static_summary=f"Call {record.lease.call.number} of {one_line(run_id, 150)}",
        )
    return await _follow(order, record, client)


def ordered_task(connection: Connection, workflow_id: str) -> ActivityTask | None:
    """Returns the task that an open call has ordered of this workflow, if there is one."""
    run_key, _, number = workflow_id.removeprefix(_ID_PREFIX).rpartition("-")
    if not (
        number.isdecimal() and len(number) < 10 and calls.is_wanted(connection, call := CallId(run_key, int(number)))
    ):
        return None
    orders = (each for each in calls.transcript_of(connection, call) if isinstance(each, ActivityOrdered))
    return next((each.task for each in orders if each.workflow_id == workflow_id), None)


async def cancel_activity(order: ActivityOrdered, client: Client) -> str:
    """Asks the activity to stop, without waiting for it. Returns a warning."""
    try:
        await client.get_workflow_handle(order.workflow_id).cancel()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            return f"The activity {order.task.name} could not be cancelled: {error}. Cancel {order.workflow_id} in Temporal."
    return f"The activity {order.task.name} was asked to stop. If it had begun, it may still finish."


async def _follow(order: ActivityOrdered, record: CallRecord, client: Client) -> Outcome:
    record.is_waiting = True  # so a worker that is stopping need not stay for it
    handle, pause, shown = client.get_workflow_handle(order.workflow_id), _FIRST_LOOK_SECONDS, None
    ending = asyncio.create_task(ending_of(order.task, handle, client))
    try:
        while not (await asyncio.wait([ending], timeout=pause))[0]:
            with suppress(RPCError):
                if (delay := await _delay(order.task, handle)) or delay != shown:
                    await record.note_quiet(shown := delay)
            pause = min(1.5 * pause, _RAREST_LOOK_SECONDS)
        return ending.result()
    finally:
        ending.cancel()


async def _delay(task: ActivityTask, handle: WorkflowHandle[object, object]) -> str | None:
    """Says what holds the activity up, or None if it is simply at work."""
    described = (await handle.describe()).raw_description
    if described.pending_workflow_task.attempt > 1:
        return f"The activity {task.name} cannot be scheduled. See the workflow {handle.id} in Temporal."
    if described.pending_workflow_task.state == PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_SCHEDULED:
        queue = described.execution_config.task_queue.name
        return f"The activity {task.name} waits for a worker of perdure's on the task queue {queue}."
    for pending in (each for each in described.pending_activities if each.activity_type.name == task.name):
        is_scheduled = pending.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
        if is_scheduled and not pending.HasField("next_attempt_schedule_time"):
            queue = task.task_queue or described.execution_config.task_queue.name
            return f"No worker has taken the activity {task.name} from the task queue {queue}."
        if pending.state == PendingActivityState.PENDING_ACTIVITY_STATE_CANCEL_REQUESTED:
            return f"The activity {task.name} was asked to stop, and has not yet ended."
        if pending.attempt > 1:
            cause = one_line(pending.last_failure.message, 200)
            return f"The activity {task.name} is on attempt {pending.attempt} of {task.attempts}, after: {cause}"
    return None
