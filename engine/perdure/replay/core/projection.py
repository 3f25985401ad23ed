"""Estimates what a run's open agent calls have yet to cost, from those that have ended. No command depends on it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from perdure.model.events import CallEnded, CallQueued

_ENOUGH_CALLS = 3


@dataclass
class Paid:
    """The live calls that have run to their end, and what they cost."""

    calls: int = 0
    cost_usd: float = 0.0


@dataclass
class Projection:
    open: dict[str, dict[str, int]] = field(default_factory=dict)
    """How many live calls are open, by model and then by phase."""
    by_phase: dict[str, dict[str, Paid]] = field(default_factory=dict)
    """By model and then by phase."""
    by_model: dict[str, Paid] = field(default_factory=dict)
    reusing: set[int] = field(default_factory=set)
    """The open calls that will be reused. One that is cancelled ends just as a live one does."""

    def queue(self, event: CallQueued) -> None:
        if event.model and event.reused:
            self.reusing.add(event.call)
        elif event.model:
            self._count(event.model, event.phase or "", 1)

    def end(self, event: CallEnded) -> None:
        if event.call in self.reusing:
            self.reusing.remove(event.call)
        elif model := event.model:
            self._count(model, phase := event.phase or "", -1)
            cost = event.usage.cost_usd if event.usage else 0.0
            # A call that was cut short, or refused before it cost anything, says nothing about the others.
            if event.status == "succeeded" or (event.status == "failed" and cost):
                for paid in (
                    self.by_model.setdefault(model, Paid()),
                    self.by_phase.setdefault(model, {}).setdefault(phase, Paid()),
                ):
                    paid.calls, paid.cost_usd = paid.calls + 1, paid.cost_usd + cost

    def cost_left(self, begun: Iterable[tuple[str | None, str | None, float]]) -> float | None:
        """Returns None if there is too little to go on. `begun` has the phase, model and cost so far of open calls."""
        whole = Paid(
            sum(each.calls for each in self.by_model.values()), sum(each.cost_usd for each in self.by_model.values())
        )
        counts = {model: sum(phases.values()) for model, phases in self.open.items()}
        untried = sum(count for model, count in counts.items() if model not in self.by_model)
        # Models differ too much for the run's average to stand for most of its open calls.
        if whole.calls < _ENOUGH_CALLS or 2 * untried > sum(counts.values()):
            return None

        def average(model: str, phase: str) -> float:
            paid = self.by_phase.get(model, {}).get(phase, Paid())
            paid = paid if paid.calls >= _ENOUGH_CALLS else self.by_model.get(model, whole)
            return paid.cost_usd / paid.calls

        due = sum(
            count * average(model, phase) for model, phases in self.open.items() for phase, count in phases.items()
        )
        return max(due - sum(min(cost, average(model, phase or "")) for phase, model, cost in begun if model), 0.0)

    def _count(self, model: str, phase: str, change: int) -> None:
        phases = self.open.setdefault(model, {})
        phases[phase] = phases.get(phase, 0) + change
        if phases[phase] <= 0:
            del phases[phase]
