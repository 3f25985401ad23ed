"""The events that a run emits. The store keeps them, and summaries, rosters and resumes are all read from them.

An event's JSON counts towards the size of a workflow task, which decides when calls start. A new field therefore needs
a default, which is left out of the JSON, and may be set only behind a plan flag.
"""

from dataclasses import dataclass

import msgspec

from perdure.common.values import Json, JsonObject
from perdure.model.calls import Branch, CallId, EndStatus, Failure, Usage
from perdure.model.summary import KeptTree, RunError, Status
from perdure.model.units import UnitState


class _Event(msgspec.Struct, kw_only=True, omit_defaults=True, tag_field="type"):
    # The outbox fills these in. A default that comes from a factory is never left out of the JSON.
    seq: int = msgspec.field(default_factory=int)
    at: float = msgspec.field(default_factory=float)


class RunStarted(_Event, tag="run_started"):
    name: str
    description: str
    phases: list[str]
    stub: bool
    resumed_from: str | None = None
    schedule: str | None = None
    script_path: str | None = None
    ui_url: str | None = None
    labels: dict[str, str] | None = None


class RunPaused(_Event, tag="run_paused"):
    reason: str
    cause: str


class RunUnpaused(_Event, tag="run_unpaused"):
    max_cost: float | None = None


class RunWaiting(_Event, tag="run_waiting"):
    """The run has nothing to do until a question is answered."""


class RunContinued(_Event, tag="run_going_on"):
    """The run was waiting for an answer, and has work to do again."""


class RunEnded(_Event, tag="run_ended"):
    status: Status
    reason: str | None = None
    error: RunError | None = None
    found: bool = False


@dataclass(frozen=True)
class WhyLive:
    """Why a resumed run makes a call again instead of reusing its result."""

    code: str
    message: str
    continues: CallId | None = None


class CallEvent(_Event, kw_only=True):
    """Each event of a call repeats its label, phase and model, so that a reader can begin anywhere in the log."""

    call: int
    label: str = msgspec.field(default_factory=str)
    phase: str | None = None
    model: str | None = None


class CallQueued(CallEvent, tag="call_queued"):
    kind: str
    identity: str | None = None
    """The call's key and occurrence number, or None if the call was refused because of its options."""
    files: str | None = None
    """The worktree or workspace that the call shares with other calls."""
    final: bool = False
    """Whether a resume reuses the call even after its files have changed."""
    reused: bool = False
    why_live: WhyLive | None = None
    unit: str | None = None
    """The key of the call's worktree."""


class CallStarted(CallEvent, tag="call_started"):
    pass


class CallRequeued(CallEvent, tag="call_held"):
    """The call released its worker before finishing, for example because the run was paused."""

    cause: str | None = None


class CallRestarted(CallEvent, tag="call_restarted"):
    pass


class CallEnded(CallEvent, tag="call_ended"):
    status: EndStatus
    failure: Failure | None = None
    usage: Usage | None = None
    branches: tuple[Branch, ...] | None = None
    source: CallId | None = None
    """The earlier call whose result was reused."""
    answer: JsonObject | None = None
    """For a question, {"value": ...}. This is the only record of an answer."""
    problem: str | None = None
    """For a call that succeeded, why its result is bad news: a command's exit code, or why a merge did not land."""


class QuestionAsked(_Event, tag="question"):
    call: int
    question: JsonObject


class PhaseBegan(_Event, tag="phase"):
    title: str


class Logged(_Event, tag="log"):
    level: str
    message: str


class ScriptFailed(_Event, tag="script_error"):
    """The script's own code threw an error in a place where that does not end the run."""

    where: str
    error: RunError


class Checkpointed(_Event, tag="checkpoint"):
    value: Json = None


class ScriptRestarted(_Event, tag="script_restarted"):
    """The script called `continueWith`. A resume starts from these args, and reuses only the later calls."""

    args_json: str | None
    calls: int
    """The number of the last call before it."""
    catching_up: bool = False
    """Whether the run kept the results of the run that it resumes. A resume of this one then ignores the restart."""


class UnitChanged(_Event, tag="unit"):
    """Where a unit stands. Its attempts and cost count this run alone."""

    key: str
    state: UnitState
    before: UnitState | None = None
    note: str | None = None
    attempts: int = 0
    cost_usd: float = 0.0
    commit: str | None = None


class TimerFired(_Event, tag="timer_fired"):
    identity: str


class TreesKept(_Event, tag="trees_kept"):
    trees: tuple[KeptTree, ...]
    bundle: str | None = None


Event = (
    RunStarted
    | RunPaused
    | RunUnpaused
    | RunWaiting
    | RunContinued
    | RunEnded
    | CallQueued
    | CallStarted
    | CallRequeued
    | CallRestarted
    | CallEnded
    | QuestionAsked
    | PhaseBegan
    | Logged
    | ScriptFailed
    | Checkpointed
    | ScriptRestarted
    | UnitChanged
    | TimerFired
    | TreesKept
)


def call_of(event: Event) -> int | None:
    """Returns the number of the call that the event is about, if there is one."""
    return event.call if isinstance(event, CallEvent | QuestionAsked) else None
