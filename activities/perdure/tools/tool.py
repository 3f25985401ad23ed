"""What every tool has in common."""

import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from perdure.common.values import Json, JsonObject
from perdure.script.schema import Schema
from perdure.workspace.files import Files
from perdure.workspace.sandbox import Shell

MAX_OUTPUT = 30_000

file_changes = threading.Lock()
"""Held from reading a file to replacing it, so that two agents on one worker lose no update."""


class ToolError(Exception):
    """For the model to read and act on."""


@dataclass(frozen=True)
class Workbench:
    files: Files
    shell: Shell
    ripgrep: Path


@dataclass(frozen=True)
class Tool:
    name: str
    parameters: dict[str, JsonObject]
    required: tuple[str, ...]
    action: Callable[[Workbench, JsonObject], Awaitable[str]]
    writes: bool = False

    @cached_property
    def definition(self) -> JsonObject:
        description = (Path(__file__).with_name("descriptions") / f"{self.name}.txt").read_text()
        schema = {"type": "object", "properties": self.parameters, "required": list(self.required)}
        return {"name": self.name, "description": " ".join(description.split()), "input_schema": schema}

    @cached_property
    def _schema(self) -> Schema:
        return Schema(self.definition["input_schema"])

    async def use(self, bench: Workbench, given: Json) -> str:
        """Raises ToolError, and nothing else for whatever a model may send."""
        arguments = self._schema.coerce({name: value for name, value in given.items() if value is not None})
        if faults := self._schema.faults(arguments, "input"):
            raise ToolError(faults)
        try:
            return await self.action(bench, arguments)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) and error.strerror else error
            raise ToolError(f"{arguments.get('file_path', self.name)}: {cause}.") from None
