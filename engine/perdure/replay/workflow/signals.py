"""Reads signals, which people type by hand in the Temporal UI, as inputs to a run."""

import json
import re
from dataclasses import dataclass

from perdure.common.text import one_line, suggestion
from perdure.common.values import MAX_VALUE_DEPTH, Json, depth_of
from perdure.model.inputs import Ignored, Input, Pause, Restart, Skip, Stop, Unpause
from perdure.model.options import MAX_COST
from perdure.model.plan import Plan, PlanFlag
from perdure.replay.workflow.activity_ids import call_number_in

_STEERS: dict[str, type[Skip] | type[Restart]] = {"skip": Skip, "restart": Restart}
_NOT_SIGNALS = {
    "answer": "It is an update, and not a signal.",
    "status": "It is a query, and not a signal.",
    "stop": "To stop a run, request its cancellation.",
}


@dataclass(frozen=True)
class Signal:
    name: str
    arguments: tuple[Json, ...]

    @property
    def details(self) -> Json:
        return self.arguments[0] if len(self.arguments) == 1 else list(self.arguments) or None

    def ignored(self, why: str) -> Ignored:
        is_shown = self.details is not None and depth_of(self.details) <= MAX_VALUE_DEPTH
        details = json.dumps(self.details, default=repr, skipkeys=True) if is_shown else ""
        return Ignored(one_line(f"{self.name} {details}", 120), why)


def inputs_of(signal: Signal | Stop, plan: Plan, *, has_begun: bool) -> list[Input]:
    if isinstance(signal, Stop):
        return [signal]
    is_inspected = PlanFlag.INSPECTION in plan.flags
    match signal.name, signal.details:
        case "pause", _:
            return [Pause()]
        case "unpause", {"max_cost": int(max_cost) | float(max_cost)} if 0 <= max_cost <= MAX_COST:
            return [Unpause(float(max_cost))]
        case "unpause", details if not is_inspected or details in (None, {}, {"max_cost": None}):
            return [Unpause()]
        case "unpause", _:
            return [Unpause(), signal.ignored('It set no limit, and only unpaused the run. Send {"max_cost": 20}.')]
        case "skip" | "restart", {"call": int(number)} if not is_inspected:
            return [_STEERS[signal.name](number)]
        case _ if not is_inspected:
            return []
        case "skip" | "restart", _ if not has_begun:
            return [signal.ignored("The run had made no call yet.")]
        case "skip" | "restart", {"call": shown} | shown if (call := call_number_in(shown)) is not None:
            return [_STEERS[signal.name](call)]
        case "skip" | "restart", _:
            return [signal.ignored('Give the activity id of a call, like {"call": 3}.')]
    name = re.sub(r"\W", "", signal.name[:100].lower())
    hint = _NOT_SIGNALS.get(name) or f"There is no such signal. {suggestion(name, ['pause', 'unpause', *_STEERS])}"
    return [signal.ignored(hint)]
