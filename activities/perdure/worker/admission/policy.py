"""The policy by which a worker admits runs."""

from dataclasses import dataclass

from perdure.model.names import TASK_QUEUE
from perdure.planning.grant_limits import GrantLimits


@dataclass(frozen=True)
class WorkerPolicy:
    """A worker's limits, and the settings that it applies to the runs that it admits."""

    limits: GrantLimits
    is_local: bool = False
    """Whether this is the local worker, which honours its owner's tickets and serves only folders they have used."""
    ui_url: str | None = None
    local_home: str | None = None
    """The full name of the worker's home, if its Temporal is that home's local server."""
    max_calls: int | None = None
    task_queue: str = TASK_QUEUE
    """The queue that perdure's own worker polls."""
