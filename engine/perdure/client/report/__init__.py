"""Renders a run's report as one HTML page. It has no script and loads nothing, and the template escapes all text."""

import heapq
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.resources import files

import jinja2

from perdure.client.report.timeline import timeline
from perdure.common.text import one_line, printable, without_middle
from perdure.common.values import Json, readable_json
from perdure.model.calls import Usage
from perdure.model.plan import Plan
from perdure.model.summary import Summary
from perdure.model.units import UNFINISHED_STATES, UNIT_STATES, Unit
from perdure.views import wording
from perdure.views.next_steps import needs_of
from perdure.views.roster import CallInfo, Roster

_MOST_CAUSES, _MOST_LOGS, _MOST_EXPENSIVE, _MOST_UNITS = 100, 200, 10, 2000


@dataclass
class _Spending:
    calls: int = 0
    reused: int = 0
    work_seconds: float = 0.0
    usage: Usage = field(default_factory=Usage)


def render(
    plan: Plan, summary: Summary, roster: Roster, units: Sequence[Unit], started_at: float, ended_at: float | None
) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "cost": wording.cost_of,
        "dollars": wording.dollars,
        "duration": wording.duration,
        "figure": "{:,}".format,
        "line": one_line,
        "cut": without_middle,
        "value": _value,
        "moment": lambda at: f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC",
    }
    template = environment.from_string(files(__name__).joinpath("report.html").read_text(encoding="utf-8"))
    calls, end = list(roster.calls.values()), ended_at or time.time()
    paid = (call for call in calls if call.usage.cost_usd)
    page = template.render(
        plan=plan,
        summary=summary,
        started_at=started_at,
        seconds=end - started_at,
        needs=needs_of(summary),
        timeline=timeline(calls, started_at, end),
        spending=_spending(calls, end),
        unit_progress=wording.unit_progress(summary.units),
        units={
            state: members
            for state in (*UNFINISHED_STATES, *UNIT_STATES)
            if (members := [unit for unit in units if unit.state == state])
        },
        unfinished_states=UNFINISHED_STATES,
        most_units=_MOST_UNITS,
        causes=_grouped(calls, lambda call: call.failure),
        problems=_grouped(calls, lambda call: call.problem),
        most_causes=_MOST_CAUSES,
        dearest=heapq.nlargest(_MOST_EXPENSIVE, paid, key=lambda call: call.usage.cost_usd)
        if len(calls) > _MOST_EXPENSIVE
        else [],
        logs=roster.logs[-_MOST_LOGS:],
        log_count=len(roster.logs),
    )
    return printable(page)


def _value(value: Json) -> str:
    return value if isinstance(value, str) else readable_json(value, indent=2)


def _spending(calls: Iterable[CallInfo], now: float) -> dict[tuple[str, str], _Spending]:
    by_phase: defaultdict[str, defaultdict[str, _Spending]] = defaultdict(lambda: defaultdict(_Spending))
    for call in calls:
        group = by_phase[call.phase or wording.NO_PHASE][call.model or call.kind]
        group.calls += 1
        group.reused += call.reused
        group.work_seconds += call.seconds_at(now)[1]
        group.usage += call.usage
    return {(phase, model): group for phase, models in by_phase.items() for model, group in models.items()}


def _grouped(calls: Iterable[CallInfo], cause_of: Callable[[CallInfo], Hashable]) -> list[list[CallInfo]]:
    """Returns the calls that have a cause, grouped by it, with the most common first."""
    groups = defaultdict(list)
    for call in calls:
        if cause := cause_of(call):
            groups[cause].append(call)
    return sorted(groups.values(), key=len, reverse=True)
