"""The result of drafting a script, and the error if that fails."""

from dataclasses import dataclass

from perdure.common.errors import ErrorCode, PerdureError
from perdure.common.values import Json


@dataclass(frozen=True)
class Draft:
    """A script that an agent wrote, and that was checked and saved."""

    path: str
    name: str
    description: str
    needs: tuple[str, ...]
    example_args: Json
    calls: int
    """The number of calls that the script makes with sample answers, in which each list has one item."""
    calls_by_phase: dict[str, int]
    runs: tuple[str, ...]
    """The ids of the runs that wrote and fixed the script."""
    cost_usd: float


class DraftFailed(PerdureError):
    """An agent tried to write a script, but no script that passes the checks could be saved."""

    code: ErrorCode = "draft_failed"
