"""Units: the pieces of work that a script reports with `perdure.unit()`."""

from dataclasses import dataclass
from typing import Literal, get_args

UnitState = Literal["todo", "working", "merged", "unchanged", "failed", "blocked", "delivered", "landed"]
UNIT_STATES: tuple[UnitState, ...] = get_args(UnitState)
UNFINISHED_STATES: tuple[UnitState, ...] = ("failed", "blocked")
"""A run that returns with a unit in one of these states is degraded, and a resume gives that unit a fresh worktree."""


@dataclass(frozen=True)
class Unit:
    """Where one unit of a run stands."""

    key: str
    """The unit's key, which its worktrees have too."""
    state: UnitState
    """The state that the script reported last."""
    note: str | None = None
    """What the script said with that state."""
    attempts: int = 0
    """How many editing agents have worked on it, in this run and those that it resumes. It is 1 if work needed none."""
    cost_usd: float = 0.0
    """What the agents in its worktrees have cost, in this run and those that it resumes."""
    commit: str | None = None
    """The commit that holds it."""
