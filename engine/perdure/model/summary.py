"""The types that make up a run's summary."""

from dataclasses import dataclass, field
from typing import Literal

from perdure.common.values import Json, JsonObject
from perdure.model.calls import Usage
from perdure.script.parsed import Location

Status = Literal["running", "paused", "waiting", "completed", "degraded", "failed", "stopped"]
ENDED: frozenset[str] = frozenset({"completed", "degraded", "failed", "stopped"})
MAX_LISTED = 50


@dataclass(frozen=True)
class RunError:
    code: str
    message: str
    name: str = "Error"
    file: str | None = None
    line: int | None = None
    column: int | None = None
    source_line: str | None = None

    def __str__(self) -> str:
        message = self.message if self.name == "Error" else f"{self.name}: {self.message}"
        if self.file is None:
            return message
        return Location(self.file, self.line or 1, self.column or 1, self.source_line or "").describe(message)


@dataclass(frozen=True)
class ListedFailure:
    call: int | None
    """The call's number, or None for an error in the script's own code."""
    label: str
    code: str
    message: str


@dataclass(frozen=True)
class ListedProblem:
    """A call that succeeded, but whose result is bad news."""

    call: int
    label: str
    problem: str


@dataclass(frozen=True)
class ListedBranch:
    name: str
    commit: str
    call: int
    label: str


@dataclass(frozen=True)
class KeptTree:
    """A git ref that keeps the work of a worktree that was never merged."""

    key: str | None
    ref: str


@dataclass(frozen=True)
class CallCounts:
    total: int = 0
    queued: int = 0
    running: int = 0
    live: int = 0
    reused: int = 0
    succeeded: int = 0
    failed: int = 0
    skipped: int = 0
    cancelled: int = 0

    @property
    def ended(self) -> int:
        return self.total - self.queued - self.running


@dataclass(frozen=True)
class PhaseSummary:
    title: str | None
    """The phase's title, or None for the calls made outside any phase."""
    calls: CallCounts
    calls_by_model: dict[str, int]
    usage: Usage


@dataclass(frozen=True)
class ModelSummary:
    model: str
    calls: int
    usage: Usage


@dataclass(frozen=True)
class Wait:
    cause: str
    until: str
    calls: int


@dataclass(frozen=True)
class Summary:
    """A run's status, result, call counts and usage."""

    run_id: str
    name: str = ""
    status: Status = "running"
    reason: str | None = None
    result: Json = None
    result_omitted: bool = False
    found: bool = False
    """Whether the result has a finding at the `--fail-on` pointer."""
    error: RunError | None = None
    checkpoint: Json = None
    phases: tuple[PhaseSummary, ...] = ()
    models: tuple[ModelSummary, ...] = ()
    questions: tuple[JsonObject, ...] = ()
    branches: tuple[ListedBranch, ...] = ()
    trees: tuple[KeptTree, ...] = ()
    bundle: str | None = None
    """A git bundle of the work that was done in a checkout of `--repo`."""
    failures: tuple[ListedFailure, ...] = ()
    totals: dict[str, int] = field(default_factory=dict)
    """The full length of each list above. The lists themselves are cut at MAX_LISTED."""
    calls: CallCounts = field(default_factory=CallCounts)
    live_reasons: dict[str, int] = field(default_factory=dict)
    """In a resumed run, how many calls ran live for each reason."""
    usage: Usage = field(default_factory=Usage)
    waiting: Wait | None = None
    stub: bool = False
    resumed_from: str | None = None
    schedule: str | None = None
    script_path: str | None = None
    ui_url: str | None = None
    units: dict[str, int] = field(default_factory=dict)
    """How many units are in each state. States that no unit is in are left out."""
    problems: tuple[ListedProblem, ...] = ()
    """The latest few calls that had a problem, oldest first. `totals` counts them all."""

    @property
    def has_ended(self) -> bool:
        return self.status in ENDED

    @property
    def has_returned(self) -> bool:
        return self.status in ("completed", "degraded")
