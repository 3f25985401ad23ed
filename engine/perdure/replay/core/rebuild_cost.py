"""Limits what a worker must repeat to rebuild a run: its script's CPU time, and the large results that it has read."""

from collections.abc import Callable

from perdure.common.text import size_in_words
from perdure.model.calls import Outcome
from perdure.model.plan import Plan
from perdure.model.summary import RunError
from perdure.replay.core.outbox import Outbox

REBUILD_LIMIT = "rebuild_limit"
_WARNED_AT = 0.5
_REMEDY = "Have the script call perdure.continueWith() between batches, which starts the count again."


class RebuildCost:
    """Counts from the script's start, or from its last `continueWith`."""

    def __init__(self, plan: Plan, outbox: Outbox, load: Callable[[str], bytes]) -> None:
        self._plan, self._outbox, self._load = plan, outbox, load
        self._seconds = self._bytes = 0
        self.error: RunError | None = None
        """Set once a limit has been passed."""

    def add_cpu(self, seconds: int) -> None:
        self._seconds += seconds
        if most := self._plan.max_cpu_seconds:
            self._check(self._seconds / most, f"{most:g} s of CPU time", "max_script_cpu")

    def read(self, outcome: Outcome) -> Outcome:
        """Counts a result that the script is about to get, and returns it with its value."""
        if outcome.stored and (most := self._plan.max_result_bytes):
            self._bytes += outcome.stored.size
            self._check(self._bytes / most, f"{size_in_words(most)} of results", "max_script_results_mib")
        return outcome.whole(self._load)

    def _check(self, fraction: float, limit: str, setting: str) -> None:
        if fraction > 1:
            self.error = self.error or RunError(
                REBUILD_LIMIT,
                f"The script has passed its limit of {limit}, which a worker must go through again after a restart. "
                f"{_REMEDY} Or raise {setting} in config.toml. Then resume the run, which reuses what it has paid for.",
            )
        elif fraction >= _WARNED_AT:
            self._outbox.warn_once(f"The script is halfway to its limit of {limit}, at which the run ends. {_REMEDY}")
