"""Makes machine-dependent behaviour replayable: a script's limits, and how long its steps take.

Each is measured live and recorded as a marker. A replay obeys the markers, and otherwise has limits so wide that
exceeding one can only fail the workflow task. In marker ids, "breath" means a yield.
"""

import time

from temporalio import workflow

from perdure.script.vm import CPU_SECONDS, CpuAllowance, Crowded, OutOfMemory, OutOfTime

Limit = type[OutOfTime] | type[OutOfMemory]

REPLAY_CPU_SECONDS = 6 * CPU_SECONDS
_MARKERS: dict[Limit, str] = {OutOfTime: "runaway", OutOfMemory: "out-of-memory"}
_SECONDS_BETWEEN_YIELDS = 2
_MOST_RECORDED_SECONDS = 15

# What this process has learnt about runs whose workflow task must be retried. A replay never reads it.
_headroom: dict[str, float] = {}
_overruns: dict[str, tuple[int, Limit]] = {}


class ReplayOverran(Exception):
    """A step that originally stayed within its limits exceeded them when this worker replayed it."""


class RecordedGuard:
    """A StepGuard that records overruns and yields as markers in the workflow history."""

    def __init__(self, yields: dict[int, int]) -> None:
        self.yields = dict(yields)
        """The actions after which the run yielded, each with the seconds of CPU that were used before that yield."""
        self.is_rebuilding = False
        """Whether the steps are being repeated from a journal, which never holds a step that overran."""
        self._run = workflow.info().first_execution_run_id
        self._unrecorded_seconds = 0.0
        self._step_began: float | None = None

    def allowance(self, step: int) -> CpuAllowance:
        if self.is_rebuilding:
            return CpuAllowance(REPLAY_CPU_SECONDS, headroom=2)
        self._step_began = time.thread_time()
        if workflow.unsafe.is_replaying():
            for limit, marker in _MARKERS.items():
                if workflow.patched(f"{marker}-{step}"):
                    raise limit
            return CpuAllowance(REPLAY_CPU_SECONDS, headroom=2)
        # On a busy machine the task can time out first. Without this, each retry would overrun again.
        if (known := _overruns.get(self._run)) and known[0] == step:
            raise known[1]
        return CpuAllowance(headroom=_headroom.get(self._run, CpuAllowance.headroom))

    def overran(self, step: int, limit: OutOfTime | OutOfMemory) -> None:
        if self.is_rebuilding or not workflow.patched(f"{_MARKERS[type(limit)]}-{step}"):
            raise ReplayOverran(f"step {step}") from limit
        _overruns[self._run] = step, type(limit)

    def seconds_if_yielding(self, action: int) -> int | None:
        if self.is_rebuilding:
            return self.yields.get(action)
        if self._step_began is not None:
            self._unrecorded_seconds += time.thread_time() - self._step_began
            self._step_began = None
        is_replaying = workflow.unsafe.is_replaying()
        if not (is_replaying or self._unrecorded_seconds >= _SECONDS_BETWEEN_YIELDS):
            return None
        if not workflow.patched(f"breath-{action}"):
            return None
        measured = min(int(self._unrecorded_seconds), _MOST_RECORDED_SECONDS)
        candidates = range(_MOST_RECORDED_SECONDS + 1) if is_replaying else [measured]
        self.yields[action] = next(each for each in candidates if workflow.patched(f"breath-{action}-after-{each}s"))
        self._unrecorded_seconds = 0.0 if is_replaying else self._unrecorded_seconds - measured
        return self.yields[action]

    def crowded(self, error: Crowded) -> None:
        _headroom[self._run] = error.headroom
