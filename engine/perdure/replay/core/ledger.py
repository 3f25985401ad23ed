"""Books each call that ends: its event, what it spent, and what it means for its files, thread and unit."""

from dataclasses import dataclass

from perdure.model.calls import AgentTask, Call, CallId, ExecTask, Outcome
from perdure.model.events import CallEnded
from perdure.model.plan import Plan, PlanFlag
from perdure.replay.core.frames import Waiter
from perdure.replay.core.outbox import Outbox
from perdure.replay.core.problems import problem_of
from perdure.replay.core.reuse import Reuse, Reused
from perdure.replay.core.threads import Threads
from perdure.replay.core.trees import TreeState
from perdure.replay.core.units import Units


@dataclass(slots=True)
class OpenCall:
    kind: str
    call: Call
    waiter: Waiter
    tree: TreeState | None
    thread: str | None = None
    was_sent: bool = False
    started_at: float | None = None
    is_restarting: bool = False

    @property
    def files(self) -> str | None:
        """The worktree or workspace that the call shares with other calls, or None if it works in neither."""
        match self.call.task:
            case _ if self.call.tree:
                return self.call.tree.name
            case AgentTask(isolated=False) | ExecTask(trusted=False):
                return "workspace"
            case _:
                return None


class Ledger:
    def __init__(self, plan: Plan, reuse: Reuse, outbox: Outbox, threads: Threads, units: Units) -> None:
        self._plan, self._reuse, self._outbox, self._threads, self._units = plan, reuse, outbox, threads, units
        self._totals = outbox.totals

    def add_reused(self, entry: OpenCall, reused: Reused) -> None:
        outcome, number = reused.outcome, entry.call.id.number
        branches, problem = outcome.branches or None, self._problem(entry, outcome)
        self._outbox.emit(CallEnded("succeeded", call=number, source=reused.source, branches=branches, problem=problem))
        self._note_result(entry, outcome, reused.source or entry.call.id)
        self._totals.settled += outcome.usage
        self._totals.reused_tokens += outcome.usage.output_tokens + outcome.usage.lost_output_tokens

    def add_live(self, entry: OpenCall, outcome: Outcome) -> None:
        number = entry.call.id.number
        self._totals.settled += outcome.usage
        self._totals.elapsed_ms = round(1000 * (self._outbox.now - self._totals.began))
        # A diff that differs shows that the files are not those that the next recorded calls saw.
        differs = entry.kind == "diff" and self._reuse.has_changed(entry.call.identity, outcome.value)
        if (outcome.wrote or differs) and entry.files:
            self._reuse.note_write(entry.files, number)
        for warning in outcome.warnings:
            self._outbox.warn_once(warning)
        assert outcome.status != "held", "a held call is queued again"
        usage = outcome.usage if outcome.usage.requests else None
        branches, problem = outcome.branches or None, self._problem(entry, outcome)
        self._outbox.emit(CallEnded(outcome.status, outcome.failure, usage, branches, call=number, problem=problem))
        self._note_result(entry, outcome, entry.call.id)

    def _problem(self, entry: OpenCall, outcome: Outcome) -> str | None:
        return problem_of(entry.call.task.kind, outcome) if PlanFlag.UNITS in self._plan.flags else None

    def _note_result(self, entry: OpenCall, outcome: Outcome, source: CallId) -> None:
        """Tells the call's thread and unit that it has ended. `source` is where its transcript is stored."""
        call, task = entry.call, entry.call.task
        if entry.thread is not None and outcome.status == "succeeded":
            self._threads.extend(entry.thread, call.identity, source)
        if call.tree and call.tree.key is not None:
            edits = isinstance(task, AgentTask) and not self._plan.agent_types[task.agent_type].read_only
            is_attempt = edits and entry.started_at is not None and call.continues is None
            self._units.note_call(call.tree.key, task, outcome, is_attempt=is_attempt, is_live=source == call.id)
