"""Holds the commands that a run has issued and the driver has not yet carried out."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

from perdure.model.calls import Call
from perdure.model.commands import CancelCall, CancelEffect, Command, RevokeCalls, StartEffect, YieldTask


class CommandQueue:
    """Releases commands in order, while there is room. With `cancel_first`, those that end work need no room."""

    def __init__(self, *, cancel_first: bool) -> None:
        self._cancel_first = cancel_first
        self._waiting: deque[Command] = deque()
        self._urgent: list[Command] = []

    def __bool__(self) -> bool:
        return bool(self._waiting or self._urgent)

    def add(self, commands: Iterable[Command]) -> None:
        for command in commands:
            (self._urgent if self._cancel_first and _is_urgent(command) else self._waiting).append(command)

    def take(self, has_room: Callable[[], bool]) -> Iterator[Command]:
        urgent, self._urgent = self._urgent, []
        if cancelled := {command for command in urgent if isinstance(command, CancelCall | CancelEffect)}:
            # What is cancelled before it has started must not start afterwards.
            self._waiting = deque(each for each in self._waiting if _cancellation_of(each) not in cancelled)
            urgent = [each for each in urgent if _cancellation_of(each) not in cancelled]
        yield from urgent
        while self._waiting and has_room():
            yield self._waiting.popleft()


def _is_urgent(command: Command) -> bool:
    """Whether the command skips the queue. A yield does, because the run issues no more commands until it ends."""
    if isinstance(command, StartEffect):
        return isinstance(command.effect, RevokeCalls | YieldTask)
    return isinstance(command, CancelCall | CancelEffect)


def _cancellation_of(command: Command) -> CancelCall | CancelEffect | None:
    if isinstance(command, Call):
        return CancelCall(command.id.number)
    return CancelEffect(command.id) if isinstance(command, StartEffect) else None
