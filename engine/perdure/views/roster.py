"""Builds the list of a run's calls from its events."""

from dataclasses import dataclass, field
from typing import Literal

from perdure.common.values import JsonObject, from_plain, to_plain
from perdure.model.calls import Failure, Usage
from perdure.model.events import CallEnded, CallQueued, CallRequeued, CallRestarted, CallStarted, Event, Logged

CallStatus = Literal["queued", "running", "succeeded", "failed", "skipped", "cancelled"]
_NOTHING_SPENT = Usage()


@dataclass(slots=True)
class CallInfo:
    """The status, timing and usage of one call. Its times are Unix timestamps."""

    call: int
    kind: str
    label: str
    phase: str | None
    model: str | None
    queued_at: float
    status: CallStatus = "queued"
    reused: bool = False
    why_live: str | None = None
    restarts: int = 0
    started_at: float | None = None
    ended_at: float | None = None
    queue_seconds: float = 0.0
    """The time spent waiting for a slot or held by a pause. Like `work_seconds`, it is counted up to `changed_at`."""
    work_seconds: float = 0.0
    changed_at: float = 0.0
    usage: Usage = _NOTHING_SPENT
    failure: Failure | None = None
    problem: str | None = None
    """For a call that succeeded, why its result is bad news, such as "exit 1" or "conflict"."""
    unit: str | None = None
    """The key of the call's worktree."""

    @property
    def standing(self) -> str:
        """The status to show to a person, which tells problems and reused calls from plain successes."""
        return "problem" if self.problem else "reused" if self.reused else self.status

    @property
    def is_open(self) -> bool:
        return self.ended_at is None

    def seconds_at(self, now: float) -> tuple[float, float]:
        """Returns the seconds that the call has spent queued and the seconds that it has spent working, as of `now`."""
        since = max(now - self.changed_at, 0.0)
        return (
            self.queue_seconds + since * (self.status == "queued"),
            self.work_seconds + since * (self.status == "running"),
        )

    def move(self, status: CallStatus, at: float) -> None:
        self.queue_seconds, self.work_seconds = self.seconds_at(at)
        self.status, self.changed_at = status, at
        if status == "running":
            self.started_at = self.started_at or at
        elif status != "queued":
            self.ended_at = at


@dataclass
class Roster:
    """A run's calls by number, and its log events. `add` keeps it up to date."""

    calls: dict[int, CallInfo] = field(default_factory=dict)
    logs: list[JsonObject] = field(default_factory=list)
    seq: int = 0
    """The sequence number of the last event that was added."""

    def add(self, event: Event | JsonObject) -> None:
        """Adds the run's next event, which may be one of `Update.events`."""
        event = from_plain(event, Event) if isinstance(event, dict) else event
        self.seq, at = event.seq, event.at
        match event:
            case CallQueued():
                call = CallInfo(event.call, event.kind, event.label, event.phase, event.model, at)
                call.changed_at, call.reused, call.unit = at, event.reused, event.unit
                call.why_live = event.why_live.message if event.why_live else None
                self.calls[call.call] = call
            case CallStarted():
                self.calls[event.call].move("running", at)
            case CallRequeued() | CallRestarted():
                (call := self.calls[event.call]).move("queued", at)
                call.restarts += isinstance(event, CallRestarted)
            case CallEnded():
                (call := self.calls[event.call]).move(event.status, at)
                call.usage, call.failure, call.problem = event.usage or call.usage, event.failure, event.problem
            case Logged():
                self.logs.append(to_plain(event))

    def abandon(self, at: float) -> None:
        """Marks every open call as cancelled, for a run that will send no more events."""
        for call in self.calls.values():
            if call.is_open:
                call.move("cancelled", at)
