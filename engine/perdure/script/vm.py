"""Runs one script in one QuickJS context. JSON goes in and requests come out; the script calls no Python."""

import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import quickjs

from perdure.common.values import JsonObject
from perdure.script.parsed import Script

THROW_HOOK = "$perdureThrow"
"""The function that wraps every thrown value, so that one which is not an Error still has a location."""
SPREAD_HOOK = "$perdureSpread"
"""The function that wraps every value spread into an object, because QuickJS ignores a spread string."""

CPU_SECONDS = 10.0
MEMORY_BYTES = 512 << 20
THREAD_STACK_BYTES = 16 << 20
_SCRIPT_STACK_BYTES = 6 << 20  # also fits an ordinary 8 MiB thread
_TAKEN_AT_ONCE = 500  # requests are copied on their way out, within the script's memory

_PRELUDE = "\n".join(
    (Path(__file__).with_name("js") / f"{part}.js").read_text(encoding="utf-8")
    for part in "builtins errors guards dates locale globals perdure glob units delivery activities host".split()  # noqa: SIM905
)


class OutOfMemory(Exception):
    """The script exceeded its memory limit."""


class OutOfTime(Exception):
    """The script exceeded its CPU limit."""


class Crowded(Exception):
    """Other threads used up the CPU allowance, so the script may not be at fault. Retry with more headroom."""

    def __init__(self, headroom: float) -> None:
        super().__init__("the script was interrupted while other threads were busy")
        self.headroom = headroom


@dataclass
class CpuAllowance:
    """The CPU that a script may use from now on.

    QuickJS can only count the whole process's CPU, so it is given `headroom` times the limit, and the
    thread's own clock tells whether the script was at fault.
    """

    seconds: float = CPU_SECONDS
    headroom: float = 1.05
    _thread_start: float = field(default_factory=time.thread_time)
    _process_start: float = field(default_factory=time.process_time)

    def remaining(self) -> float:
        own, total = time.thread_time() - self._thread_start, time.process_time() - self._process_start
        if own >= self.seconds:
            raise OutOfTime
        if total >= self.seconds * self.headroom:
            raise Crowded(1.25 * total / max(own, self.seconds / 100))
        return self.seconds * self.headroom - total


def _as_function(body: str) -> str:
    """Wraps a script's body in a function. The body starts on the second line."""
    return f"(({THROW_HOOK}, {SPREAD_HOOK}) => async () => {{'use strict';\n{body}\n}})"


def syntax_error(body: str) -> tuple[str, int, int] | None:
    """Returns the message, line and byte column of the first syntax error, or None. No code is run."""
    context = quickjs.Context()
    # A stray bracket could close one of these wrappers without an error, but not both.
    for wrapped in (f"async function body() {{'use strict';\n{body}\n}}", _as_function(body)):
        try:
            context.eval(f"throw 'parsed'; {wrapped}")
        except quickjs.JSException as error:
            message, _, trace = str(error).partition("\n")
            if message != "parsed":
                place = re.search(r":(\d+):(\d+)", trace)
                return message, max(1, int(place[1]) - 1) if place else 1, int(place[2]) if place else 1
    return None


class Vm:
    """A script's interpreter. Each step runs the script until it waits, and returns its requests (js/host.js)."""

    def __init__(self, script: Script, config: JsonObject, *, memory_bytes: int = MEMORY_BYTES) -> None:
        self.script = script
        self._memory_bytes = memory_bytes
        self._context = quickjs.Context()
        self._context.set_max_stack_size(_SCRIPT_STACK_BYTES)
        body = script.body()
        # QuickJS uses one file name for all code, so the script's stack frames are recognized by line number.
        last_line = body.count("\n") + 2
        install = self._context.eval("\n" * last_line + f"(configJson => {{'use strict';\n{_PRELUDE}\n}})")
        own = {"path": script.path, "lastLine": last_line, "takenAtOnce": _TAKEN_AT_ONCE}
        self._host = install(json.dumps(config | own))
        self._body = self._context.eval(_as_function(body))
        self._context.set_memory_limit(memory_bytes)

    def start(self, message: JsonObject, cpu: CpuAllowance) -> list[JsonObject]:
        return self._step(cpu, "start", json.dumps(message), self._body)

    def settle(self, message: JsonObject, cpu: CpuAllowance) -> list[JsonObject]:
        return self._step(cpu, "settle", json.dumps(message))

    def is_nearly_full(self) -> bool:
        return bool(self._context.memory()["malloc_size"] > 0.95 * self._memory_bytes)

    def _step(self, cpu: CpuAllowance, *arguments: object) -> list[JsonObject]:
        self._enter(cpu, self._host, *arguments)
        while self._enter(cpu, self._context.execute_pending_job):
            pass
        requests: list[JsonObject] = []
        while True:
            taken: list[JsonObject] | None = json.loads(self._enter(cpu, self._host, "take"))
            cpu.remaining()  # an interrupt may have been swallowed
            if taken is None:
                raise OutOfMemory
            requests += taken
            if len(taken) < _TAKEN_AT_ONCE:
                return requests

    def _enter(self, cpu: CpuAllowance, function: Callable[..., Any], *arguments: object) -> Any:
        self._context.set_time_limit(cpu.remaining() + 0.001)
        try:
            return function(*arguments)
        except (quickjs.JSException, MemoryError) as error:
            cpu.remaining()
            # The prelude catches whatever a script throws, so only a lack of time or memory gets here.
            raise OutOfMemory from error
