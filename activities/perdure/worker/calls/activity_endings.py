"""Reads how an activity of the user's ended from the raw history of its workflow.

The SDK decodes a result before any workflow code runs, and tries for ever if it cannot. Here that is one failed call.
"""

from contextlib import suppress

from temporalio.api.common.v1 import Payloads
from temporalio.api.failure.v1 import Failure as RawFailure
from temporalio.client import Client, WorkflowHandle
from temporalio.common import RawValue
from temporalio.converter import ActivitySerializationContext, DataConverter
from temporalio.exceptions import ApplicationError, TimeoutError, TimeoutType
from temporalio.service import RPCError

from perdure.common.text import well_formed
from perdure.common.values import Json, parse_value
from perdure.model import names
from perdure.model.calls import ActivityTask, Failure, Outcome

_MAX_MESSAGE = 8000


async def ending_of(task: ActivityTask, handle: WorkflowHandle[object, object], client: Client) -> Outcome:
    """Waits until the activity has ended. Raises RPCError."""
    converter, queue, attempt = None, "", 1
    async for event in handle.fetch_history_events(wait_new_event=True):
        if (scheduled := event.activity_task_scheduled_event_attributes).activity_type.name == task.name:
            queue = scheduled.task_queue.name
            context = ActivitySerializationContext(
                namespace=client.namespace,
                activity_id=scheduled.activity_id,
                activity_type=task.name,
                activity_task_queue=queue,
                workflow_id=handle.id,
                workflow_type=names.ACTIVITY_WORKFLOW,
                is_local=False,
            )
            converter = client.data_converter.with_context(context)
        if converter is None:
            continue
        try:
            match kind := event.WhichOneof("attributes"):
                case "activity_task_started_event_attributes":
                    attempt = event.activity_task_started_event_attributes.attempt
                case "activity_task_completed_event_attributes":
                    return Outcome("succeeded", await _value(getattr(event, kind).result, converter))
                case "activity_task_failed_event_attributes" | "activity_task_timed_out_event_attributes":
                    return await _failure(task, queue, attempt, getattr(event, kind).failure, converter)
        except Exception as error:  # a user's codec may raise anything
            with suppress(RPCError):
                await handle.terminate(reason="What its activity returned cannot be read.")
            message = f"The activity {task.name} has run, but what it returned cannot be read: {error}."
            return _failed("activity_unreadable", f"{message} Have it return JSON, with the same codec as perdure's.")
    return _failed("activity_failed", f"The workflow {handle.id}, which ran {task.name}, was ended in Temporal.")


async def _value(result: Payloads, converter: DataConverter) -> Json:
    if not result.payloads:
        return None
    if len(result.payloads) > 1:
        raise ValueError("it is several values")
    [raw] = await converter.decode(result.payloads, [RawValue])
    match encoding := raw.payload.metadata.get("encoding", b"").decode(errors="replace"):
        case "binary/null":
            return None
        case "json/plain" | "json/protobuf":
            return parse_value(raw.payload.data.decode())
    raise ValueError(f"its encoding is {encoding!r}")


async def _failure(task: ActivityTask, queue: str, attempt: int, raw: RawFailure, converter: DataConverter) -> Outcome:
    raw.ClearField("cause")  # neither it nor the details are passed on, so they need not be readable
    if raw.HasField("application_failure_info"):
        raw.application_failure_info.ClearField("details")
    error, where = await converter.decode_failure(raw), f"on attempt {attempt} of {task.attempts}"
    if isinstance(error, TimeoutError):
        option = "heartbeatMs" if error.type == TimeoutType.HEARTBEAT else "timeoutMs"
        remedy = f"Check the workers of the task queue {queue}, or raise {option}."
        return _failed("activity_timeout", f"The activity {task.name} timed out {where}. {remedy}")
    kind = (error.type if isinstance(error, ApplicationError) else None) or type(error).__name__
    message = f"The activity {task.name} failed {where}, on the task queue {queue}: {getattr(error, 'message', error)}"
    return _failed("activity_failed", message, well_formed(kind[:200]))


def _failed(code: str, message: str, kind: str | None = None) -> Outcome:
    return Outcome("failed", failure=Failure(code, well_formed(message[:_MAX_MESSAGE])), error_type=kind)
