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


@dataclass
class StartedCall:
    label: str
    phase: str | None
    model: str | None
    state: str


@dataclass(frozen=True)
class IgnoredSignal:
    at: float
    message: str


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
    restarted: int = 0
    """How often a call has started again, at a person's request or because its files were lost."""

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


@dataclass(frozen=True, eq=False)
class RunUsage(Usage):
    """The usage of a whole run. Events and outcomes carry a plain `Usage`, whose size is frozen."""

    projected_cost_usd: float | None = None
    """What the run will have cost once its open calls have ended, or None if there is nothing to go on."""

    def __eq__(self, other: object) -> bool:
        """It equals a plain `Usage` with the same figures, such as that of the run's only phase."""
        return isinstance(other, Usage) and vars(other).items() <= vars(self).items()

    __hash__ = Usage.__hash__


@dataclass(frozen=True)
class Ceiling:
    """Where an open run stands against `--max-cost`."""

    max_cost: float | None
    earlier_cost_usd: float
    """What the runs that it resumes have spent, which counts against `max_cost` too."""
    can_be_set: bool
    """False if the run uses a provider that cannot keep to a spending limit."""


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
    usage: RunUsage = field(default_factory=Usage)  # type: ignore[assignment]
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
    ceiling: Ceiling | None = None
    """Set with a projected cost, by readers that have the store."""
    labels: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if type(self.usage) is not RunUsage:  # released programs give a plain Usage, which is also the default
            object.__setattr__(self, "usage", RunUsage(**vars(self.usage)))

    @property
    def has_ended(self) -> bool:
        return self.status in ENDED

    @property
    def has_returned(self) -> bool:
        return self.status in ("completed", "degraded")
