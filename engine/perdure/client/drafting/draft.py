"""What comes of having a script drafted."""

from dataclasses import dataclass

from perdure.common.errors import PerdureError
from perdure.common.values import Json


@dataclass(frozen=True)
class Draft:
    path: str
    name: str
    description: str
    needs: tuple[str, ...]
    example_args: Json
    calls: int
    """With sample answers, in which each list has one item."""
    calls_by_phase: dict[str, int]
    runs: tuple[str, ...]
    """Those that wrote and mended it."""
    cost_usd: float


class DraftFailed(PerdureError):
    """An agent was set to work, and no script that passes came of it."""
