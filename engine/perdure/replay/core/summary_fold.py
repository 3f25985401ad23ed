"""Builds a run's summary from its events. The workflow and the readers both use this fold.

It holds nothing for a live call that is queued, or for one that has ended, so it stays small enough to be stored.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import assert_never

from perdure.common.values import JsonObject
from perdure.model.calls import Usage
from perdure.model.events import (
    CallEnded,
    CallEvent,
    CallQueued,
    CallRequeued,
    CallRestarted,
    CallStarted,
    Checkpointed,
    Event,
    Logged,
    PhaseBegan,
    QuestionAsked,
    RunContinued,
    RunEnded,
    RunPaused,
    RunStarted,
    RunUnpaused,
    RunWaiting,
    ScriptFailed,
    ScriptRestarted,
    TimerFired,
    TreesKept,
    UnitChanged,
)
from perdure.model.summary import (
    MAX_LISTED,
    CallCounts,
    KeptTree,
    ListedBranch,
    ListedFailure,
    ListedProblem,
    ModelSummary,
    PhaseSummary,
    RunUsage,
    StartedCall,
    Summary,
)
from perdure.model.units import UNIT_STATES
from perdure.replay.core.projection import Projection

_MAX_LISTED_MESSAGE = 1000
_LATEST_PROBLEMS = 3


@dataclass(eq=False)
class Group:
    """The totals for one phase, one model or the whole run."""

    counts: dict[str, int] = field(default_factory=dict)
    models: dict[str, int] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)


@dataclass
class SummaryFold:
    head: Summary
    seq: int = 0
    """The number of the last event that was added."""
    started: dict[int, StartedCall] = field(default_factory=dict)
    whole: Group = field(default_factory=Group)
    phases: dict[str, Group] = field(default_factory=dict)
    models: dict[str, Group] = field(default_factory=dict)
    branches: dict[str, ListedBranch] = field(default_factory=dict)
    questions: dict[int, JsonObject] = field(default_factory=dict)
    trees: list[KeptTree] = field(default_factory=list)
    failures: list[ListedFailure] = field(default_factory=list)
    failure_count: int = 0
    problems: list[ListedProblem] = field(default_factory=list)
    problem_count: int = 0
    live_reasons: dict[str, int] = field(default_factory=dict)
    units: dict[str, int] = field(default_factory=dict)
    projection: Projection = field(default_factory=Projection)

    def add(self, event: Event) -> None:
        self.seq = event.seq
        match event:
            case CallQueued():
                self._queue(event)
            case CallStarted():
                self._move(event, "running")
            case CallEnded():
                self._end(event)
            case CallRequeued() | CallRestarted():
                for group in self._move(event, "queued"):
                    if isinstance(event, CallRestarted) or event.cause == "files_lost":
                        _count(group.counts, "restarted")
            case RunStarted():
                facts = ("name", "stub", "resumed_from", "schedule", "script_path", "ui_url")
                self.head = replace(
                    self.head, labels=event.labels or {}, **{name: getattr(event, name) for name in facts}
                )
                self.phases = {title: Group() for title in event.phases}
            case PhaseBegan(title):
                self.phases.setdefault(title, Group())
            case ScriptFailed(where, error):
                self._fail(ListedFailure(None, where, error.code, str(error)))
            case QuestionAsked(call, question):
                self.questions[call] = question
            case Checkpointed(value):
                self.head = replace(self.head, checkpoint=value)
            case UnitChanged(state=state, before=before):
                _count(self.units, state)
                if before:
                    _count(self.units, before, -1)
            case TreesKept(trees, bundle):
                self.trees, self.head = list(trees), replace(self.head, bundle=bundle)
            case RunPaused(reason):
                self.head = replace(self.head, status="paused", reason=reason)
            case RunWaiting():
                self.head = replace(self.head, status="waiting", reason="It needs an answer.")
            case RunUnpaused() | RunContinued():
                self.head = replace(self.head, status="running", reason=None)
            case RunEnded():
                self.head = replace(
                    self.head, status=event.status, reason=event.reason, error=event.error, found=event.found
                )
            case Logged() | TimerFired() | ScriptRestarted():
                pass
            case _:
                assert_never(event)

    def abandon(self, reason: str) -> None:
        """Marks the run as stopped and its open calls as cancelled, for a run that will send no more events."""
        for group in (self.whole, *self.phases.values(), *self.models.values()):
            _count(group.counts, "cancelled", group.counts.pop("queued", 0) + group.counts.pop("running", 0))
        self.head, self.questions = replace(self.head, status="stopped", reason=reason), {}

    def open_phases(self) -> Iterator[str]:
        counts = ((title, group.counts) for title, group in self.phases.items())
        return (title for title, count in counts if title and (count.get("queued") or count.get("running")))

    def summary(self, open_usage: Mapping[int, Usage] | None = None) -> Summary:
        """Returns the summary.

        `open_usage` is what open calls have spent, which the ledger knows before any event does.
        """
        extra: dict[Group, Usage] = {}
        begun = []
        for number, spent in (open_usage or {}).items():
            if call := self.started.get(number):
                extra |= {group: spent + extra.get(group, Usage()) for group in self._groups(call.phase, call.model)}
                begun.append((call.phase, call.model, spent.cost_usd))

        def usage(group: Group) -> Usage:
            return group.usage + extra[group] if group in extra else group.usage

        whole = usage(self.whole)
        left = None if self.head.stub or self.head.has_ended else self.projection.cost_left(begun)
        projected = None if left is None else round(whole.cost_usd + left, 6)
        lists = ("phases", "models", "branches", "questions", "trees")
        return replace(
            self.head,
            phases=tuple(
                PhaseSummary(title or None, CallCounts(**group.counts), dict(group.models), usage(group))
                for title, group in islice(self.phases.items(), MAX_LISTED)
            ),
            models=tuple(
                ModelSummary(model, group.counts["total"], usage(group))
                for model, group in islice(self.models.items(), MAX_LISTED)
            ),
            branches=tuple(islice(self.branches.values(), MAX_LISTED)),
            questions=tuple(islice(self.questions.values(), MAX_LISTED)),
            trees=tuple(self.trees[:MAX_LISTED]),
            failures=tuple(self.failures),
            problems=tuple(self.problems),
            totals={name: len(getattr(self, name)) for name in lists}
            | {"failures": self.failure_count, "problems": self.problem_count},
            calls=CallCounts(**self.whole.counts),
            live_reasons=dict(self.live_reasons),
            units={state: self.units[state] for state in UNIT_STATES if self.units.get(state)},
            usage=RunUsage(**vars(whole), projected_cost_usd=projected),
        )

    def _groups(self, phase: str | None, model: str | None) -> tuple[Group, ...]:
        groups = self.whole, _group(self.phases, phase or "")
        return (*groups, _group(self.models, model)) if model else groups

    def _queue(self, event: CallQueued) -> None:
        groups = self._groups(event.phase, event.model)
        if event.model:
            _count(groups[1].models, event.model)
        for group in groups:
            for name in ("total", "queued", "reused" if event.reused else "live"):
                _count(group.counts, name)
        self.projection.queue(event)
        if event.why_live:
            _count(self.live_reasons, event.why_live.code)

    def _move(self, event: CallEvent, state: str) -> tuple[Group, ...]:
        before = self.started.get(event.call)
        for group in (groups := self._groups(event.phase, event.model)):
            _count(group.counts, before.state if before else "queued", -1)
            _count(group.counts, state)
        self.started[event.call] = StartedCall(event.label, event.phase, event.model, state)
        return groups

    def _end(self, event: CallEnded) -> None:
        groups = self._move(event, event.status)
        del self.started[event.call]
        self.projection.end(event)
        if event.usage:
            for group in groups:
                group.usage += event.usage
        self.questions.pop(event.call, None)
        for branch in event.branches or ():
            self.branches[branch.name] = ListedBranch(branch.name, branch.commit, event.call, event.label)
        if event.failure:
            self._fail(ListedFailure(event.call, event.label, event.failure.code, event.failure.message))
        if event.problem:
            self.problem_count += 1
            self.problems = [*self.problems, ListedProblem(event.call, event.label, event.problem)][-_LATEST_PROBLEMS:]

    def _fail(self, failure: ListedFailure) -> None:
        self.failure_count += 1
        if self.failure_count <= MAX_LISTED:
            self.failures.append(replace(failure, message=failure.message[:_MAX_LISTED_MESSAGE]))


def _group(groups: dict[str, Group], name: str) -> Group:
    return groups.get(name) or groups.setdefault(name, Group())


def _count(counts: dict[str, int], name: str, change: int = 1) -> None:
    counts[name] = counts.get(name, 0) + change
