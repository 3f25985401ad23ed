"""The types of the events in a run's history. Events are plain dicts, and `type` tells them apart.

Later releases may add types and fields.
"""

from typing import Literal, NotRequired, TypedDict

from perdure.common.values import Json
from perdure.model.calls import EndStatus
from perdure.model.summary import Status
from perdure.model.units import UnitState


class UsageDict(TypedDict):
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost_usd: float
    cost_estimated: bool
    requests: int
    retries: int
    lost_requests: int
    lost_output_tokens: int


class CauseDict(TypedDict):
    code: str
    message: str


class ErrorDict(CauseDict):
    name: str
    file: str | None
    line: int | None
    column: int | None
    source_line: str | None


class BranchDict(TypedDict):
    name: str
    commit: str


class TreeDict(TypedDict):
    key: str | None
    ref: str


class QuestionDict(TypedDict):
    id: int
    question: str
    detail: str | None
    schema: Json
    expires: str | None
    default: NotRequired[Json]


class AnswerDict(TypedDict):
    value: Json


class _Event(TypedDict):
    seq: int
    at: float


class _CallEvent(_Event):
    call: int
    label: str
    phase: NotRequired[str]
    model: NotRequired[str]


class _TurnEvent(_Event):
    call: int
    turn: int


class RunStartedEvent(_Event):
    type: Literal["run_started"]
    name: str
    description: str
    phases: list[str]
    stub: bool
    resumed_from: NotRequired[str]
    schedule: NotRequired[str]
    script_path: NotRequired[str]
    ui_url: NotRequired[str]
    labels: NotRequired[dict[str, str]]


class RunPausedEvent(_Event):
    type: Literal["run_paused"]
    reason: str
    cause: str


class RunUnpausedEvent(_Event):
    type: Literal["run_unpaused"]
    max_cost: NotRequired[float]


class RunWaitingEvent(_Event):
    type: Literal["run_waiting"]


class RunGoingOnEvent(_Event):
    type: Literal["run_going_on"]


class RunEndedEvent(_Event):
    type: Literal["run_ended"]
    status: Status
    reason: NotRequired[str | None]
    error: NotRequired[ErrorDict]
    found: NotRequired[bool]


class PhaseEvent(_Event):
    type: Literal["phase"]
    title: str


class LogEvent(_Event):
    type: Literal["log"]
    level: str
    message: str


class CallQueuedEvent(_CallEvent):
    type: Literal["call_queued"]
    kind: str
    reused: NotRequired[bool]
    why_live: NotRequired[CauseDict]
    unit: NotRequired[str]


class CallStartedEvent(_CallEvent):
    type: Literal["call_started"]


class CallHeldEvent(_CallEvent):
    type: Literal["call_held"]
    cause: NotRequired[str]


class CallRestartedEvent(_CallEvent):
    type: Literal["call_restarted"]


class CallEndedEvent(_CallEvent):
    type: Literal["call_ended"]
    status: EndStatus
    failure: NotRequired[CauseDict]
    usage: NotRequired[UsageDict]
    branches: NotRequired[list[BranchDict]]
    answer: NotRequired[AnswerDict]
    problem: NotRequired[str]


class TurnEvent(_TurnEvent):
    type: Literal["turn"]
    stop_reason: str
    usage: UsageDict


class ToolEvent(_TurnEvent):
    type: Literal["tool"]
    id: str
    name: str
    input: str


class ToolFailedEvent(_TurnEvent):
    type: Literal["tool_failed"]
    id: str
    message: str


class RetryEvent(_TurnEvent):
    type: Literal["retry"]
    cause: str


class CompactionEvent(_TurnEvent):
    type: Literal["compaction"]
    usage: UsageDict


class ReuseEvent(_Event):
    type: Literal["reuse"]
    call: int
    from_run: str | None
    from_call: int


class QuestionEvent(_Event):
    type: Literal["question"]
    call: int
    question: QuestionDict


class UnitEvent(_Event):
    type: Literal["unit"]
    key: str
    state: UnitState
    before: NotRequired[UnitState]
    note: NotRequired[str]
    attempts: NotRequired[int]
    cost_usd: NotRequired[float]
    commit: NotRequired[str]


class CheckpointEvent(_Event):
    type: Literal["checkpoint"]
    value: NotRequired[Json]


class ScriptRestartedEvent(_Event):
    type: Literal["script_restarted"]
    args_json: str | None
    calls: int
    catching_up: NotRequired[bool]


class ScriptErrorEvent(_Event):
    type: Literal["script_error"]
    where: str
    error: ErrorDict


class TimerFiredEvent(_Event):
    type: Literal["timer_fired"]


class TreesKeptEvent(_Event):
    type: Literal["trees_kept"]
    trees: list[TreeDict]
    bundle: NotRequired[str]


RunEvent = (
    RunStartedEvent
    | RunPausedEvent
    | RunUnpausedEvent
    | RunWaitingEvent
    | RunGoingOnEvent
    | RunEndedEvent
    | PhaseEvent
    | LogEvent
    | CallQueuedEvent
    | CallStartedEvent
    | CallHeldEvent
    | CallRestartedEvent
    | CallEndedEvent
    | TurnEvent
    | ToolEvent
    | ToolFailedEvent
    | RetryEvent
    | CompactionEvent
    | ReuseEvent
    | QuestionEvent
    | UnitEvent
    | CheckpointEvent
    | ScriptRestartedEvent
    | ScriptErrorEvent
    | TimerFiredEvent
    | TreesKeptEvent
)
