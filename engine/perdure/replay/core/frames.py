"""A script in progress, the run's own or a child, and the promises that it waits on."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

from perdure.common.values import JsonObject
from perdure.model.summary import RunError
from perdure.script.locations import BodyMap
from perdure.script.parsed import Location, Script
from perdure.script.vm import CpuAllowance, OutOfMemory, OutOfTime, Vm

Place = tuple[int, ...]
"""A position in the queue. Places sort like the numbers of nested sections."""

_MAX_SOURCE_LINE = 2000


class StepGuard(Protocol):
    """Keeps the limits on a script's steps, which depend on the machine, the same on every replay."""

    def allowance(self, step: int) -> CpuAllowance:
        """Raises OutOfTime or OutOfMemory if this step is known to pass a limit."""

    def overran(self, step: int, limit: OutOfTime | OutOfMemory) -> None: ...

    def should_yield(self, action: int) -> bool:
        """Asked after each action: whether so much CPU has been used that the workflow task should end."""


class UnrecordedGuard:
    def allowance(self, step: int) -> CpuAllowance:
        return CpuAllowance()

    def overran(self, step: int, limit: OutOfTime | OutOfMemory) -> None:
        pass

    def should_yield(self, action: int) -> bool:
        return False


@dataclass(eq=False)
class Frame:
    script: Script
    caller: "Waiter | None"
    vm: Vm | None = None
    """None once the script has ended."""
    cancellers: dict[int, Callable[[], object]] = field(default_factory=dict)
    """How to call off each open request."""

    @cached_property
    def _body_map(self) -> BodyMap:
        return BodyMap(self.script)

    def error_from(self, described: JsonObject) -> RunError:
        """From the VM's description of something thrown."""
        error = RunError(described.get("code", "script_error"), described["message"], described["name"])
        if described.get("location"):
            return replace(error, **described["location"])
        if frame := described.get("frame"):
            return located(error, self._body_map.locate(frame["line"], frame["column"]))
        return error


@dataclass(frozen=True, slots=True)
class Waiter:
    frame: Frame
    request_id: int
    place: Place
    refusals: int = 0
    """How many calls in a row were refused without being made, on the way to this one."""


def located(error: RunError, location: Location) -> RunError:
    line = location.source_line[:_MAX_SOURCE_LINE]
    return replace(error, file=location.file, line=location.line, column=location.column, source_line=line)


def rejection(error: RunError, *, recorded: bool) -> JsonObject:
    """The message that makes a promise reject. A `recorded` failure is not counted again where it is caught."""
    place = {"file": error.file, "line": error.line, "column": error.column, "source_line": error.source_line}
    described = {"name": error.name, "message": error.message, "recorded": recorded}
    code = {} if error.code == "script_error" else {"code": error.code}
    return {"error": {**described, **code, "location": place if error.file else None}}
