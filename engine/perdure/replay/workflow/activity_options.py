"""The timeouts and retry policy with which a run starts its activities."""

import asyncio
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy

from perdure.model import names

# Temporal's attempts are not a call's retries: an attempt only ends when a worker or the server does.
_RETRY = RetryPolicy(initial_interval=timedelta(milliseconds=100), maximum_interval=timedelta(seconds=1))
_FOREVER = timedelta(days=3650)


def start_activity(name: str, *arguments: object, summary: str | None = None) -> "asyncio.Future[RawValue]":
    return workflow.start_activity(
        name,
        args=arguments,
        result_type=RawValue,
        summary=summary,
        start_to_close_timeout=_FOREVER,
        heartbeat_timeout=names.HEARTBEAT_TIMEOUT,
        retry_policy=_RETRY,
        cancellation_type=workflow.ActivityCancellationType.TRY_CANCEL,
    )
