"""The parameters that start a run's workflow, whichever transport carries the request."""

from dataclasses import dataclass
from datetime import timedelta

from perdure.common.values import JsonObject
from perdure.model import names


@dataclass(frozen=True)
class WorkflowStart:
    run_id: str
    request: JsonObject
    summary: str
    details: str
    """The details that the Temporal UI shows with `summary`."""
    task_queue: str = names.TASK_QUEUE
    task_timeout: timedelta = names.TASK_TIMEOUT
    id_reuse_policy: str = "ALLOW_DUPLICATE_FAILED_ONLY"
    """The policy for reusing an id. A refused start fails its workflow, and must leave the id free."""
    id_conflict_policy: str = "USE_EXISTING"
