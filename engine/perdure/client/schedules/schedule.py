"""A schedule as the client reports it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from perdure.common.values import Json

Overlap = Literal["skip", "queue", "allow"]


@dataclass(frozen=True)
class Schedule:
    """A schedule's timing, state and recent runs."""

    name: str
    when: str
    overlap: str
    paused: bool
    next_times: tuple[datetime, ...]
    recent_runs: tuple[str, ...]
    """The ids of the schedule's latest runs, newest first."""
    skipped: int
    """The number of scheduled times that were skipped because a run was still open."""
    request: Json
