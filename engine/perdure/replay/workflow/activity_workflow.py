"""The `PerdureActivity` workflow, which runs one activity of the user's for one call.

A run cannot schedule that activity itself, because it would lose it when it continues as new, or is stopped.
"""

from datetime import timedelta

from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ApplicationError

with workflow.unsafe.imports_passed_through():
    from perdure.model import names
    from perdure.model.calls import ActivityTask
    from perdure.replay.workflow.activity_options import start_activity
    from perdure.replay.workflow.payloads import unpack

_LONGEST_BACKOFF = timedelta(minutes=1)


@workflow.defn(name=names.ACTIVITY_WORKFLOW)
class PerdureActivity:
    @workflow.run
    async def run(self) -> None:
        """It takes its task from the store, so that whoever may start workflows cannot use it to avoid the grants."""
        found = await start_activity(names.FIND_ORDER)
        if unpack(found, object) is None:
            raise ApplicationError("No open call has asked for this activity.", type=names.REFUSED, non_retryable=True)
        task = unpack(found, ActivityTask)
        await workflow.execute_activity(
            task.name,
            args=[] if task.input_json is None else [_plain(task.input_json)],
            result_type=RawValue,
            task_queue=task.task_queue,
            start_to_close_timeout=timedelta(seconds=task.timeout_seconds),
            heartbeat_timeout=timedelta(seconds=task.heartbeat_seconds) if task.heartbeat_seconds else None,
            retry_policy=RetryPolicy(maximum_interval=_LONGEST_BACKOFF, maximum_attempts=task.attempts),
            # An activity may finish although it was asked to stop, and a resume then wants its result.
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )


def _plain(text: str) -> RawValue:
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=text.encode()))
