"""The failures that Temporal's users read. Each says in its message what is wrong, and so has no stack trace."""

import asyncio

from temporalio.api.failure.v1 import Failure as RawFailure
from temporalio.common import RawValue
from temporalio.converter import DefaultFailureConverter, PayloadConverter
from temporalio.exceptions import ActivityError, ApplicationError

from perdure.model import names


def untraced(error: ApplicationError, converter: PayloadConverter) -> BaseException:
    """Returns the error to raise. The SDK sends one that came from a failure as it came, and adds no trace."""
    DefaultFailureConverter().to_failure(error, converter, failure := RawFailure())
    return DefaultFailureConverter().from_failure(failure, converter)


def returned_by(future: "asyncio.Future[RawValue]") -> RawValue | None:
    """Returns what an activity has returned, if anything. A call with bad news fails, with its outcome as details."""
    if future.cancelled():
        return None
    if (error := future.exception()) is None:
        return future.result()
    cause = error.cause if isinstance(error, ActivityError) else None
    if isinstance(cause, ApplicationError) and cause.type in (names.CALL_FAILED, names.CALL_PROBLEM) and cause.failure:
        return next(map(RawValue, cause.failure.application_failure_info.details.payloads), None)
    return None
