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
