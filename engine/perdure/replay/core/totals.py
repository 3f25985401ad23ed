"""The state of a run that outlives its script, and so carries over `perdure.continueWith`.

It is sent to Temporal when a run continues as new, so it changes only by adding fields that have defaults.
"""

from dataclasses import dataclass, field

from perdure.common.values import decode, encode
from perdure.model.calls import Controls, Usage
from perdure.model.plan import Plan
from perdure.model.summary import IgnoredSignal, Summary
from perdure.model.units import UnitState
from perdure.replay.core.failure_log import FailureLog
from perdure.replay.core.reuse import ReuseProgress
from perdure.replay.core.summary_fold import SummaryFold


@dataclass(slots=True)
class UnitTally:
    state: UnitState | None = None
    note: str | None = None
    attempts: int = 0
    cost_usd: float = 0.0
    commit: str | None = None


@dataclass
class Totals:
    fold: SummaryFold
    controls: Controls
    args_json: str | None
    continuations: int = 0
    """How often this run has called `continueWith`."""
    began: float = 0.0
    deadline: int | None = None
    """The id of the timer for `--timeout`."""

    events: int = 0
    effects: int = 0
    calls: int = 0
    agent_calls: int = 0
    actions: int = 0
    steps: int = 0
    frames: int = 0

    settled: Usage = field(default_factory=Usage)
    elapsed_ms: int = 0
    reused_tokens: int = 0
    failures: FailureLog = field(default_factory=FailureLog)
    warned: set[str] = field(default_factory=set)
    hit_agent_limit: bool = False
    used_trees: bool = False
    units: dict[str, UnitTally] = field(default_factory=dict)
    seen_on_branch: set[str] = field(default_factory=set)
    ignored_signal: IgnoredSignal | None = None
    reuse: ReuseProgress | None = None
    catch_ups: int = 0
    """How many of the continuations carried `reuse` over. To the names of calls and worktrees, those never happened."""

    @staticmethod
    def at_start(plan: Plan) -> "Totals":
        return Totals(SummaryFold(Summary(plan.run_id)), Controls(max_cost=plan.options.max_cost), plan.args_json)

    def copy(self) -> "Totals":
        """Copies them through JSON, so that a run goes on from just what a rebuilt one would have."""
        return decode(encode(self), Totals)
