"""Decides when a run continues as new, and how long the next execution's workflow tasks may take."""

from datetime import timedelta

from temporalio import workflow

from perdure.model import names
from perdure.model.inputs import CallReturned, Input
from perdure.model.plan import PlanFlag
from perdure.replay.core.run import Run
from perdure.replay.workflow.guard import RecordedGuard
from perdure.replay.workflow.journal import Journal
from perdure.replay.workflow.payloads import Rollover

# The server ends a run whose history exceeds 51,200 events or 50 MB. A replay holds the whole history in memory.
_MOST_EVENTS, _MOST_BYTES = 15_000, 20 << 20
# A replay of one history is one workflow task, so its script's work must stay well within the longest timeout.
_MOST_CPU_SECONDS, _MOST_RESULT_BYTES = 15, 256 << 20
_EVENTS_WORTH_A_ROLLOVER = 300
_MAX_TASK_TIMEOUT = timedelta(seconds=120)
_INPUTS_REBUILT_IN_A_SECOND = 500
_CALLS_QUEUED_IN_TEN_SECONDS = 20_000


def task_timeout_after(state: Rollover, journal: Journal) -> timedelta:
    """Returns the workflow task timeout for the next execution.

    One task should have time for a cold replay, and must have it for a step that queues all of the run's calls.
    """
    replay = 4 * sum(state.breaths.values()) + journal.length // _INPUTS_REBUILT_IN_A_SECOND
    fan_out = 10 * (state.prepared.plan.options.max_agents // _CALLS_QUEUED_IN_TEN_SECONDS)
    return min(names.TASK_TIMEOUT + timedelta(seconds=max(replay, fan_out)), _MAX_TASK_TIMEOUT)


class RolloverPolicy:
    """The policy for one execution."""

    def __init__(self, run: Run, guard: RecordedGuard, journal: Journal) -> None:
        self._run, self._guard, self._journal = run, guard, journal
        self._inputs_at_start, self._seconds_at_start = journal.length, sum(guard.yields.values())
        self._result_bytes = 0

    def note(self, message: Input) -> None:
        if isinstance(message, CallReturned) and message.outcome.stored:
            self._result_bytes += message.outcome.stored.size

    def is_due(self) -> bool:
        return self._is_long() or self._is_slow_to_replay()

    def _is_long(self) -> bool:
        """A rollover may replay the whole journal, so a longer journal allows a longer history."""
        info = workflow.info()
        most_events = min(max(self._run.plan.history_events, self._inputs_at_start // 2), _MOST_EVENTS)
        if self._run.carried and not self._journal.length:  # after `continueWith` there is nothing to replay
            most_events = min(most_events, _EVENTS_WORTH_A_ROLLOVER)
        return info.get_current_history_length() > most_events or info.get_current_history_size() > _MOST_BYTES

    def _is_slow_to_replay(self) -> bool:
        seconds, timeout = sum(self._guard.yields.values()), workflow.info().task_timeout
        if names.TASK_TIMEOUT + timedelta(seconds=seconds) > timeout and timeout < _MAX_TASK_TIMEOUT:
            return True
        is_heavy = seconds - self._seconds_at_start >= _MOST_CPU_SECONDS or self._result_bytes > _MOST_RESULT_BYTES
        return is_heavy and PlanFlag.STORED_JOURNAL in self._run.plan.flags
