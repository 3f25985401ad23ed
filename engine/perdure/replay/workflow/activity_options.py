"""The timeouts and retry policy with which a run starts its activities."""

import asyncio
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy

from perdure.model import names

# Temporal's attempts are not a call's retries: an attempt only ends when a worker or the server does.
_RETRY = RetryPolicy(initial_interval=timedelta(milliseconds=100), maximum_interval=timedelta(seconds=1))
_HOME_HEARTBEAT_TIMEOUT, _HOME_PATIENCE = timedelta(seconds=15), timedelta(seconds=10)
_FOREVER = timedelta(days=3650)


def start_activity(
    name: str,
    *arguments: object,
    activity_id: str | None = None,
    summary: str | None = None,
    home: str | None = None,
    waits: bool = True,
) -> "asyncio.Future[RawValue]":
    """Starts an activity on the run's task queue, or on a home's. Unless it `waits`, it fails if that home is away."""
    return workflow.start_activity(
        name,
        args=arguments,
        result_type=RawValue,
        activity_id=activity_id,
        summary=summary,
        start_to_close_timeout=_FOREVER,
        task_queue=home,
        schedule_to_start_timeout=_HOME_PATIENCE if home and not waits else None,
        heartbeat_timeout=_HOME_HEARTBEAT_TIMEOUT if home else names.HEARTBEAT_TIMEOUT,
        retry_policy=_RETRY,
        cancellation_type=workflow.ActivityCancellationType.TRY_CANCEL,
    )
