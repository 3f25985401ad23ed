"""How a run's workflow is started, whichever transport carries the request."""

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
    """The Temporal UI shows this and `summary`."""
    task_queue: str = names.TASK_QUEUE
    task_timeout: timedelta = names.TASK_TIMEOUT
    id_reuse_policy: str = "ALLOW_DUPLICATE_FAILED_ONLY"
    """A refused start fails its workflow, and must leave the id free."""
    id_conflict_policy: str = "USE_EXISTING"
