"""A schedule as the client reports it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from perdure.common.values import Json

Overlap = Literal["skip", "queue", "allow"]


@dataclass(frozen=True)
class Schedule:
    name: str
    when: str
    overlap: str
    paused: bool
    next_times: tuple[datetime, ...]
    recent_runs: tuple[str, ...]
    """Newest first."""
    skipped: int
    """How many times passed while a run was still open."""
    request: Json
