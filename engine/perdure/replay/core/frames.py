"""A running script, either the run's own or a child, and the promises that it is waiting on."""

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
    """Enforces the limits on a script's steps. They depend on the machine, but must act the same on every replay."""

    def allowance(self, step: int) -> CpuAllowance:
        """Returns the step's CPU allowance. Raises OutOfTime or OutOfMemory if the step is known to exceed a limit."""

    def overran(self, step: int, limit: OutOfTime | OutOfMemory) -> None: ...

    def seconds_if_yielding(self, action: int) -> int | None:
        """Returns the CPU time since the last yield, if the workflow task should end after this action."""


class UnrecordedGuard:
    """A StepGuard for runs outside Temporal. It records nothing and never yields."""

    def allowance(self, step: int) -> CpuAllowance:
        return CpuAllowance()

    def overran(self, step: int, limit: OutOfTime | OutOfMemory) -> None:
        pass

    def seconds_if_yielding(self, action: int) -> int | None:
        return None


@dataclass(eq=False)
class Frame:
    script: Script
    caller: "Waiter | None"
    vm: Vm | None = None
    """The script's VM, or None once the script has ended."""
    cancellers: dict[int, Callable[[], object]] = field(default_factory=dict)
    """The function that cancels each open request, by request id."""

    @cached_property
    def _body_map(self) -> BodyMap:
        return BodyMap(self.script)

    def error_from(self, described: JsonObject) -> RunError:
        """Returns the RunError for the VM's description of a thrown value."""
        error = RunError(described.get("code", "script_error"), described["message"], described["name"])
        if described.get("location"):
            return replace(error, **described["location"])
        if frame := described.get("frame"):
            return located(error, self._body_map.locate(frame["line"], frame["column"]))
        return error


@dataclass(frozen=True, slots=True)
class Waiter:
    """A script's pending promise, and its place in the queue."""

    frame: Frame
    request_id: int
    place: Place
    refusals: int = 0
    """The number of consecutive calls that were refused without running, leading up to this one."""


def located(error: RunError, location: Location) -> RunError:
    line = location.source_line[:_MAX_SOURCE_LINE]
    return replace(error, file=location.file, line=location.line, column=location.column, source_line=line)


def rejection(error: RunError, *, recorded: bool) -> JsonObject:
    """Returns the message that rejects a promise. A `recorded` failure is not counted again where it is caught."""
    place = {"file": error.file, "line": error.line, "column": error.column, "source_line": error.source_line}
    described = {"name": error.name, "message": error.message, "recorded": recorded}
    code = {} if error.code == "script_error" else {"code": error.code}
    return {"error": {**described, **code, "location": place if error.file else None}}
