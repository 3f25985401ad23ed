"""What a worker allows the runs that come to it."""

from dataclasses import dataclass

from perdure.planning.grant_limits import GrantLimits


@dataclass(frozen=True)
class WorkerPolicy:
    """How a worker treats the runs that come to it."""

    limits: GrantLimits
    is_local: bool = False
    """The local worker also honours its owner's tickets, and serves only the folders that the owner has used."""
    ui_url: str | None = None
    local_home: str | None = None
    """The full name of the worker's home, if its Temporal is that home's local server."""
