"""Where the parts of a run put their commands and events."""

from collections.abc import Callable

from perdure.common.values import Json, JsonObject, to_plain
from perdure.run.faults import Faults
from perdure.run.messages import Chore, Command, DropErrand, Errand
from perdure.run.tally import Tally

MAX_LOG_LINES = 100_000


class Outbox:
    def __init__(self, tally: Tally) -> None:
        self.now = 0.0
        """When the input in hand arrived, in seconds since the epoch."""
        self.began = 0.0
        self.commands: list[Command] = []
        self.events: list[JsonObject] = []
        self.faults = Faults()
        self._tally = tally
        self._queued: dict[int, JsonObject] = {}
        self._errands: dict[int, tuple[Errand, Callable[[Json], None]]] = {}
        self._errands_made = 0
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
        self._tally.add(event)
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

    def send_errand(self, chore: Chore, then: Callable[[Json], None]) -> int:
        self._errands_made += 1
        errand = Errand(self._errands_made, chore)
        self._errands[errand.id] = errand, then
        self.commands.append(errand)
        return errand.id

    def drop_errand(self, errand_id: int) -> None:
        if self._errands.pop(errand_id, None):
            self.commands.append(DropErrand(errand_id))

    def finish_errand(self, errand_id: int, result: Json) -> None:
        if waiting := self._errands.pop(errand_id, None):
            waiting[1](result)

    @property
    def open_errands(self) -> list[Errand]:
        return [errand for errand, _ in self._errands.values()]

    def count_errands(self, *, but: int | None = None) -> int:
        return len(self._errands) - (but in self._errands)
