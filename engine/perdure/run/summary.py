"""A run's summary, and the one fold that makes it from events, for the workflow and for readers alike."""

from collections import Counter
from collections.abc import Sized
from dataclasses import dataclass, field, replace
from typing import Literal

from perdure.common.values import Json, JsonObject, from_plain
from perdure.run.calls import Usage
from perdure.script.model import Location

Status = Literal["running", "paused", "waiting", "completed", "degraded", "failed", "stopped"]
ENDED: frozenset[str] = frozenset({"completed", "degraded", "failed", "stopped"})
MAX_LISTED = 50
_MAX_LISTED_MESSAGE = 1000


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
    """None for an error in the script's own code."""
    label: str
    code: str
    message: str


@dataclass(frozen=True)
class ListedBranch:
    name: str
    commit: str
    call: int
    label: str


@dataclass(frozen=True)
class KeptTree:
    """The work in a tree that was never merged."""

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


@dataclass(frozen=True)
class PhaseSummary:
    title: str | None
    """None holds the calls made outside any phase."""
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
    run_id: str
    name: str = ""
    status: Status = "running"
    reason: str | None = None
    result: Json = None
    result_omitted: bool = False
    error: RunError | None = None
    checkpoint: Json = None
    phases: tuple[PhaseSummary, ...] = ()
    models: tuple[ModelSummary, ...] = ()
    questions: tuple[JsonObject, ...] = ()
    branches: tuple[ListedBranch, ...] = ()
    trees: tuple[KeptTree, ...] = ()
    failures: tuple[ListedFailure, ...] = ()
    totals: dict[str, int] = field(default_factory=dict)
    """The whole length of each list above, which is cut at MAX_LISTED."""
    calls: CallCounts = field(default_factory=CallCounts)
    live_reasons: dict[str, int] = field(default_factory=dict)
    """In a resumed run, how many calls ran live for each reason."""
    usage: Usage = field(default_factory=Usage)
    waiting: Wait | None = None
    stub: bool = False
    resumed_from: str | None = None
    script_path: str | None = None
    ui_url: str | None = None

    @property
    def has_ended(self) -> bool:
        return self.status in ENDED


@dataclass(eq=False)
class _Group:
    counts: Counter[str] = field(default_factory=Counter)
    models: Counter[str] = field(default_factory=Counter)
    usage: Usage = field(default_factory=Usage)


@dataclass
class OpenCall:
    label: str
    key: str | None
    groups: tuple[_Group, ...]
    state: str = "queued"
    usage: Usage | None = None


class Tally:
    def __init__(self, run_id: str) -> None:
        self.open_calls: dict[int, OpenCall] = {}
        self._head = Summary(run_id)
        self._whole = _Group()
        self._phases: dict[str | None, _Group] = {}
        self._models: dict[str, _Group] = {}
        self._branches: dict[str, ListedBranch] = {}
        self._questions: dict[int, JsonObject] = {}
        self._trees: list[KeptTree] = []
        self._failures: list[ListedFailure] = []
        self._last_failure: dict[str | None, int] = {}
        self._last_success: dict[str | None, int] = {}
        self._live_reasons: Counter[str] = Counter()

    @property
    def is_degraded(self) -> bool:
        """Whether something failed that no later equal call made good."""
        return any(key is None or self._last_success.get(key, 0) < last for key, last in self._last_failure.items())

    def add(self, event: JsonObject) -> None:
        match event["type"]:
            case "run_started":
                facts = ("name", "stub", "resumed_from", "script_path", "ui_url")
                self._head = replace(self._head, **{name: event[name] for name in facts if name in event})
                self._phases = {title: _Group() for title in event["phases"]}
            case "phase":
                self._phases.setdefault(event["title"], _Group())
            case "call_queued":
                self._queue(event)
            case "call_started":
                self._move(event["call"], "running")
            case "call_held":
                self._move(event["call"], "queued")
            case "call_ended":
                self._end(event)
            case "script_error":
                error = from_plain(event["error"], RunError)
                self._fail(None, ListedFailure(None, event["where"], error.code, str(error)))
            case "run_paused":
                self._head = replace(self._head, status="paused", reason=event["reason"])
            case "question":
                self._questions[event["call"]] = event["question"]
            case "checkpoint":
                self._head = replace(self._head, checkpoint=event.get("value"))
            case "trees_kept":
                self._trees = from_plain(event["trees"], list[KeptTree])
            case "run_waiting":
                self._head = replace(self._head, status="waiting", reason="It needs an answer.")
            case "run_unpaused" | "run_going_on":
                self._head = replace(self._head, status="running", reason=None)
            case "run_ended":
                cause = from_plain(event["error"], RunError) if "error" in event else None
                self._head = replace(self._head, status=event["status"], reason=event.get("reason"), error=cause)

    def add_open_usage(self, number: int, so_far: Usage) -> None:
        """What an open call has spent, which the ledger knows before any event does."""
        if call := self.open_calls.get(number):
            call.usage = so_far

    def summary(self) -> Summary:
        spending = [call for call in self.open_calls.values() if call.usage]

        def usage(group: _Group) -> Usage:
            return sum((call.usage for call in spending if call.usage and group in call.groups), group.usage)

        phases = [
            PhaseSummary(title, CallCounts(**group.counts), dict(group.models), usage(group))
            for title, group in self._phases.items()
        ]
        models = [ModelSummary(model, group.counts["total"], usage(group)) for model, group in self._models.items()]
        branches, questions = list(self._branches.values()), list(self._questions.values())
        lists: dict[str, Sized] = {"phases": phases, "models": models, "branches": branches, "questions": questions}
        lists |= {"trees": self._trees, "failures": self._failures}
        return replace(
            self._head,
            phases=tuple(phases[:MAX_LISTED]),
            models=tuple(models[:MAX_LISTED]),
            branches=tuple(branches[:MAX_LISTED]),
            questions=tuple(questions[:MAX_LISTED]),
            trees=tuple(self._trees[:MAX_LISTED]),
            failures=tuple(self._failures[:MAX_LISTED]),
            totals={name: len(items) for name, items in lists.items()},
            calls=CallCounts(**self._whole.counts),
            live_reasons=dict(self._live_reasons),
            usage=usage(self._whole),
        )

    def _queue(self, event: JsonObject) -> None:
        groups = [self._whole, self._phases.setdefault(event.get("phase"), _Group())]
        if model := event.get("model"):
            groups.append(self._models.setdefault(model, _Group()))
            groups[1].models[model] += 1
        for group in groups:
            group.counts.update(("total", "queued", "reused" if event.get("reused") else "live"))
        if "why_live" in event:
            self._live_reasons[event["why_live"]["code"]] += 1
        key = event["identity"].partition("#")[0] if "identity" in event else None
        self.open_calls[event["call"]] = OpenCall(event["label"], key, tuple(groups))

    def _move(self, number: int, state: str) -> None:
        call = self.open_calls[number]
        for group in call.groups:
            group.counts[call.state] -= 1
            group.counts[state] += 1
        call.state = state

    def _end(self, event: JsonObject) -> None:
        number = event["call"]
        self._move(number, event["status"])
        call = self.open_calls.pop(number)
        if "usage" in event:
            usage = from_plain(event["usage"], Usage)
            for group in call.groups:
                group.usage += usage
        self._questions.pop(number, None)
        for branch in event.get("branches", []):
            self._branches[branch["name"]] = ListedBranch(**branch, call=number, label=call.label)
        if event["status"] == "failed":
            self._fail(call.key, ListedFailure(number, call.label, **event["failure"]))
        elif event["status"] == "succeeded":
            self._last_success[call.key] = max(number, self._last_success.get(call.key, 0))

    def _fail(self, key: str | None, failure: ListedFailure) -> None:
        self._failures.append(replace(failure, message=failure.message[:_MAX_LISTED_MESSAGE]))
        self._last_failure[key] = max(failure.call or 0, self._last_failure.get(key, 0))
