"""Adds up what a run's calls have cost, by phase and model."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from perdure.model.calls import Usage
from perdure.views.roster import CallInfo
from perdure.views.wording import NO_PHASE


@dataclass
class Spending:
    calls: int = 0
    reused: int = 0
    work_seconds: float = 0.0
    usage: Usage = field(default_factory=Usage)


def spending_of(calls: Iterable[CallInfo], now: float) -> dict[tuple[str, str], Spending]:
    by_phase: defaultdict[str, defaultdict[str, Spending]] = defaultdict(lambda: defaultdict(Spending))
    for call in calls:
        group = by_phase[call.phase or NO_PHASE][call.model or call.kind]
        group.calls += 1
        group.reused += call.reused
        group.work_seconds += call.seconds_at(now)[1]
        group.usage += call.usage
    return {(phase, model): group for phase, models in by_phase.items() for model, group in models.items()}
