"""A script's CPU and memory limits, made to replay.

Whether a step passes a limit depends on the machine. So a live overrun is recorded as a marker, and a replay
obeys the markers and otherwise has limits so wide that passing one can only fail the workflow task.
"""

from temporalio import workflow

from perdure.script.vm import CPU_SECONDS, CpuAllowance, Crowded, OutOfMemory, OutOfTime

Limit = type[OutOfTime] | type[OutOfMemory]

REPLAY_CPU_SECONDS = 6 * CPU_SECONDS
_MARKERS: dict[Limit, str] = {OutOfTime: "runaway", OutOfMemory: "out-of-memory"}

# What this process has learnt about runs whose workflow task has to be tried again. It is only read live.
_headroom: dict[str, float] = {}
_overruns: dict[str, tuple[int, Limit]] = {}


class ReplayOverran(Exception):
    """A step that once kept its limits did not on this worker."""


class RecordedGuard:
    def __init__(self) -> None:
        self.is_rebuilding = False
        """Whether the steps are being repeated from a journal, which holds no overrun."""
        self._run = workflow.info().first_execution_run_id

    def allowance(self, step: int) -> CpuAllowance:
        if self.is_rebuilding:
            return CpuAllowance(REPLAY_CPU_SECONDS, headroom=2)
        if workflow.unsafe.is_replaying():
            for limit, marker in _MARKERS.items():
                if workflow.patched(f"{marker}-{step}"):
                    raise limit
            return CpuAllowance(REPLAY_CPU_SECONDS, headroom=2)
        # On a busy machine the task can time out first. Without this, each try would run away again.
        if (known := _overruns.get(self._run)) and known[0] == step:
            raise known[1]
        return CpuAllowance(headroom=_headroom.get(self._run, CpuAllowance.headroom))

    def overran(self, step: int, limit: OutOfTime | OutOfMemory) -> None:
        if self.is_rebuilding or not workflow.patched(f"{_MARKERS[type(limit)]}-{step}"):
            raise ReplayOverran(f"step {step}") from limit
        _overruns[self._run] = step, type(limit)

    def crowded(self, error: Crowded) -> None:
        _headroom[self._run] = error.headroom
