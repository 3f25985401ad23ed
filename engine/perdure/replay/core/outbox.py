"""Collects the commands and events that the parts of a run produce."""

from collections.abc import Callable

from perdure.common.values import Json
from perdure.model.commands import CancelEffect, Command, Effect, StartEffect
from perdure.model.events import CallEnded, CallEvent, CallQueued, Event, Logged, ScriptFailed
from perdure.replay.core.totals import Totals

MAX_LOG_LINES = 100_000


class Outbox:
    def __init__(self, totals: Totals) -> None:
        self.totals = totals
        self.now = 0.0
        """The time at which the current input arrived, in seconds since the epoch."""
        self.commands: list[Command] = []
        self.events: list[Event] = []
        self._queued: dict[int, CallQueued] = {}
        self._effects: dict[int, tuple[StartEffect, Callable[[Json], None]]] = {}
        self._log_lines = 0

    def emit(self, event: Event) -> None:
        """Sets the event's number and time, and adds it to the run's summary."""
        self.totals.events += 1
        event.seq, event.at = self.totals.events, self.now
        if isinstance(event, CallQueued):
            self._queued[event.call] = event
        elif isinstance(event, CallEvent):
            queued = self._queued[event.call]
            event.label, event.phase, event.model = queued.label, queued.phase, queued.model
            if isinstance(event, CallEnded):
                del self._queued[event.call]
                self.totals.failures.note(
                    queued.identity and queued.identity.partition("#")[0], event.call, event.status
                )
        elif isinstance(event, ScriptFailed):
            self.totals.failures.note(None, 0, "failed")
        self.totals.fold.add(event)
        self.events.append(event)

    def next_call_number(self) -> int:
        self.totals.calls += 1
        return self.totals.calls

    def log(self, level: str, message: str) -> None:
        self._log_lines += 1
        if self._log_lines <= MAX_LOG_LINES:
            self.emit(Logged(level, message))
        elif self._log_lines == MAX_LOG_LINES + 1:
            self.emit(Logged("warning", f"Log lines past the first {MAX_LOG_LINES:,} are left out."))

    def warn_once(self, message: str) -> None:
        if message not in self.totals.warned:
            self.totals.warned.add(message)
            self.log("warning", message)

    def start_effect(self, effect: Effect, then: Callable[[Json], None]) -> int:
        self.totals.effects += 1
        self.expect(command := StartEffect(self.totals.effects, effect), then)
        self.commands.append(command)
        return command.id

    def expect(self, command: StartEffect, then: Callable[[Json], None]) -> None:
        """Waits for an effect that has already been started."""
        self._effects[command.id] = command, then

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
