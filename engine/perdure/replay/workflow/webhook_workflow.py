"""The `PerdureNotification` workflow, which posts one webhook and retries until it is accepted."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy

with workflow.unsafe.imports_passed_through():
    from perdure.model import names

# The limit is on attempts, not time, so a machine that is off for a week loses no webhook. They take about a day.
_RETRY = RetryPolicy(maximum_interval=timedelta(minutes=15), maximum_attempts=105)


@workflow.defn(name=names.NOTIFICATION)
class PerdureNotification:
    @workflow.run
    async def run(self, delivery: RawValue) -> None:
        await workflow.execute_activity(
            names.NOTIFY,
            delivery,
            start_to_close_timeout=timedelta(minutes=1),
            heartbeat_timeout=names.HEARTBEAT_TIMEOUT,
            retry_policy=_RETRY,
        )
