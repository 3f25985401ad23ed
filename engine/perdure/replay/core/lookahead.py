"""Tracks the agents that are sent to a worker before they have a slot, so that a slot never waits for Temporal.

Such a call names the calls before it, and its worker begins it once enough of those have ended. The run applies the
same rule to their results, and so knows that the call has begun without being told.
"""

from collections.abc import Callable

from perdure.model.calls import Call, Outcome
from perdure.model.plan import Plan, PlanFlag

# Below this range a script can rely on the order of its calls. Above it a worker is never short of calls.
_CONCURRENCIES = range(8, 65)
_QUICK_SECONDS = 2.0


class Lookahead:
    def __init__(self, plan: Plan, holds_slot: Callable[[int], bool]) -> None:
        """`holds_slot` tells whether a call may still have the slot that it had, or was waiting for."""
        self._concurrency, self._holds_slot = plan.options.concurrency, holds_slot
        is_used = PlanFlag.SEND_AHEAD in plan.flags and self._concurrency in _CONCURRENCIES
        self._most, self._allowed = self._concurrency if is_used else 0, 0
        self.calls: dict[int, Call] = {}
        self._results: dict[int, Outcome] = {}
        """The results that have overtaken those of the calls whose slots they took."""

    @property
    def has_room(self) -> bool:
        return len(self.calls) < self._allowed

    def note_end(self, seconds: float) -> None:
        """A slow agent gains nothing, and would leave the next ones waiting as open activities."""
        self._allowed = min(self._allowed + 1, self._most) if seconds <= _QUICK_SECONDS else 0

    def returned(self, number: int, outcome: Outcome) -> bool:
        """Takes a call's result, and returns whether the call had begun. If not, it is no longer ahead."""
        if outcome.status == "held" and not outcome.usage.requests:
            self.remove(number)
            self._allowed = 0
            return False
        self._results[number] = outcome
        return True

    def remove(self, number: int) -> bool:
        self._results.pop(number, None)
        return self.calls.pop(number, None) is not None

    def take_begun(self, *, is_paused: bool) -> tuple[Call, Outcome | None] | None:
        """Removes a call that is known to have begun, and returns it with its result, if that has arrived."""
        if self._results:
            number = next(iter(self._results))
            return self.calls.pop(number), self._results.pop(number)
        call = next(iter(self.calls.values()), None)
        if call and call.behind and not is_paused and sum(map(self._holds_slot, call.behind)) < self._concurrency:
            return self.calls.pop(call.id.number), None
        return None
