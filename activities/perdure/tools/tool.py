"""What every tool has in common."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from perdure.common.text import well_formed, without_middle
from perdure.common.values import Json, JsonObject
from perdure.script.schema import Schema
from perdure.tools.read_tracker import ReadTracker
from perdure.tools.sendable import Sendable, sendable
from perdure.workspace.sandbox.files import Files
from perdure.workspace.sandbox.shell import Shell

MAX_OUTPUT = 30_000
"""The most characters of output that a model is shown at once."""
KEPT_OUTPUT = 8 << 20
"""The most bytes of output that are saved for the model to read later."""
_OBJECT = Schema({"type": "object"})

Content = str | list[JsonObject]
"""Text, or blocks of text and images."""


class ToolError(Exception):
    """A tool's failure, with a message for the model to read and act on."""


@dataclass(frozen=True)
class ToolContext:
    """What one agent's tools use to reach files and run commands."""

    files: Files
    shell: Shell
    ripgrep: Path
    reads: ReadTracker

    async def shortened(self, output: str) -> str:
        """Cuts the middle out of long output, and saves all of it to a file that the agent can read."""
        if len(output) <= MAX_OUTPUT:
            return output
        path = self.shell.bounds.temp / f"output-{secrets.token_hex(4)}.txt"
        try:
            await asyncio.to_thread(self.files.replace, str(path), well_formed(output).encode())
            rest = f"The rest is in {path}. Use Grep or Read on it."
        except OSError as error:
            rest = f"The rest could not be saved: {error.strerror or error}."
        return f"{without_middle(output, MAX_OUTPUT)}\n[{rest}]"


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    input_schema: JsonObject
    action: Callable[[ToolContext, JsonObject], Awaitable[Content]]
    writes: bool = False
    checks_input: bool = True
    """Whether the input is validated here. If not, whatever the action passes it to must validate it."""

    @property
    def original(self) -> JsonObject:
        """The definition as its author wrote it, which can be shown as text."""
        return {"name": self.name, "description": self.description, "input_schema": self.input_schema}

    @property
    def definition(self) -> JsonObject:
        """The definition in a form that the API takes."""
        return self.original | {"input_schema": self._sendable.schema}

    @cached_property
    def _sendable(self) -> Sendable:
        # A tool's input is an object, whatever its schema says.
        kept = {keyword: value for keyword, value in self.input_schema.items() if keyword != "nullable"}
        return sendable(kept | {"type": "object"})

    @cached_property
    def _schema(self) -> Schema:
        return Schema(self.input_schema)

    async def use(self, context: ToolContext, given: Json) -> Content:
        """Validates the input and runs the tool. Whatever a model sends, the only error raised is ToolError."""
        if not isinstance(given := object_in(self._sendable.unwrapped(given)), dict):
            raise ToolError("The input was not a JSON object.")
        if self.checks_input:
            given = self._schema.coerce({name: value for name, value in given.items() if value is not None})
            if faults := self._schema.faults(given, "input"):
                raise ToolError(faults)
        try:
            return await self.action(context, given)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) and error.strerror else error
            raise ToolError(f"{given.get('file_path', self.name)}: {cause}.") from None


def object_in(given: Json) -> Json:
    """Converts text that holds a JSON object, as models sometimes send for a nested one. Other values are unchanged."""
    return _OBJECT.coerce(given) if isinstance(given, str) else given


def built_in(
    name: str,
    parameters: dict[str, JsonObject],
    required: tuple[str, ...],
    action: Callable[[ToolContext, JsonObject], Awaitable[Content]],
    *,
    writes: bool = False,
    listing: str = "",
) -> Tool:
    """Builds a tool whose description is read from descriptions/ and followed by `listing`."""
    described = " ".join((Path(__file__).with_name("descriptions") / f"{name}.txt").read_text().split())
    schema = {"type": "object", "properties": parameters, "required": list(required)}
    return Tool(name, f"{described}\n{listing}".strip(), schema, action, writes)
