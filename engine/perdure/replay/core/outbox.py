"""Where the parts of a run put their commands and events."""

from collections.abc import Callable

from perdure.common.values import Json, JsonObject, to_plain
from perdure.model.commands import CancelEffect, Command, Effect, StartEffect
from perdure.replay.core.failure_log import FailureLog
from perdure.replay.core.summary_fold import SummaryFold

MAX_LOG_LINES = 100_000


class Outbox:
    def __init__(self, fold: SummaryFold) -> None:
        self.now = 0.0
        """When the input in hand arrived, in seconds since the epoch."""
        self.began = 0.0
        self.commands: list[Command] = []
        self.events: list[JsonObject] = []
        self.faults = FailureLog()
        self._fold = fold
        self._queued: dict[int, JsonObject] = {}
        self._effects: dict[int, tuple[StartEffect, Callable[[Json], None]]] = {}
        self._effects_made = 0
        self._events_made = 0
        self._calls_made = 0
        self._log_lines = 0
        self._warned: set[str] = set()

    def event(self, kind: str, /, **details: object) -> None:
        self._events_made += 1
        given = {name: to_plain(value) for name, value in details.items() if value is not None}
        event = {"seq": self._events_made, "at": self.now, "type": kind, **given}
        if kind == "call_queued":
            self._queued[event["call"]] = event
        elif kind in ("call_started", "call_held", "call_restarted", "call_ended"):
            self._describe_call(event)
        elif kind == "script_error":
            self.faults.note(None, 0, "failed")
        self._fold.add(event)
        self.events.append(event)

    def _describe_call(self, event: JsonObject) -> None:
        """So that a reader who begins in the middle needs no earlier event."""
        queued = self._queued[number := event["call"]]
        event |= {name: queued[name] for name in ("label", "phase", "model") if name in queued}
        if event["type"] == "call_ended":
            del self._queued[number]
            self.faults.note(queued.get("identity", "").partition("#")[0] or None, number, event["status"])

    def next_call_number(self) -> int:
        self._calls_made += 1
        return self._calls_made

    def log(self, level: str, message: str) -> None:
        self._log_lines += 1
        if self._log_lines <= MAX_LOG_LINES:
            self.event("log", level=level, message=message)
        elif self._log_lines == MAX_LOG_LINES + 1:
            self.event("log", level="warning", message=f"Log lines past the first {MAX_LOG_LINES:,} are left out.")

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self.log("warning", message)

    def start_effect(self, effect: Effect, then: Callable[[Json], None]) -> int:
        self._effects_made += 1
        command = StartEffect(self._effects_made, effect)
        self._effects[command.id] = command, then
        self.commands.append(command)
        return command.id

    def cancel_effect(self, effect_id: int) -> None:
        if self._effects.pop(effect_id, None):
            self.commands.append(CancelEffect(effect_id))

    def finish_effect(self, effect_id: int, result: Json) -> None:
        if waiting := self._effects.pop(effect_id, None):
            waiting[1](result)

    @property
    def open_effects(self) -> list[StartEffect]:
        return [command for command, _ in self._effects.values()]

    def count_effects(self, *, but: int | None = None) -> int:
        return len(self._effects) - (but in self._effects)
