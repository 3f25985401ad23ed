"""A checked script, as a run records it, and the faults that have a place in it."""

from dataclasses import dataclass

from perdure.common.errors import Refused
from perdure.common.text import printable
from perdure.common.values import Json

MAX_SCRIPT_BYTES = 512 << 10
_EXCERPT_WIDTH = 160


@dataclass(frozen=True)
class Location:
    file: str
    line: int
    column: int
    source_line: str

    def describe(self, message: str) -> str:
        """The message as a compiler gives it: the place, then the line with a caret."""
        start = max(0, min(self.column - _EXCERPT_WIDTH // 2, len(self.source_line) - _EXCERPT_WIDTH))
        line = self.source_line.replace("\t", " ")
        indent = len(printable(line[start : self.column - 1]))
        excerpt = printable(line[start : start + _EXCERPT_WIDTH])
        return f"{self.file}:{self.line}:{self.column}: {message}\n    {excerpt}\n    {' ' * indent}^"


class ScriptError(Refused):
    def __init__(self, message: str, location: Location) -> None:
        super().__init__(location.describe(message))
        self.message = message
        self.location = location


@dataclass(frozen=True)
class Phase:
    title: str
    detail: str | None = None


@dataclass(frozen=True)
class Meta:
    name: str
    description: str
    when_to_use: str | None = None
    phases: tuple[Phase, ...] = ()
    input_schema: Json = None
    output_schema: Json = None
    needs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Edit:
    """Replaces `removed` bytes at `offset` in the source. An edit never changes the number of lines."""

    offset: int
    removed: int
    inserted: str


@dataclass(frozen=True)
class Reference:
    """How a script is asked for. Exactly one field is set."""

    name: str | None = None
    file: str | None = None
    script: str | None = None

    @staticmethod
    def from_argument(argument: Json) -> "Reference | None":
        """What the first argument of `workflow()` asks for."""
        match argument:
            case str(name) | {"name": str(name)}:
                return Reference(name=name)
            case {"scriptPath": str(file)}:
                return Reference(file=file)
            case {"script": str(script)}:
                return Reference(script=script)
        return None


@dataclass(frozen=True)
class ScriptWarning:
    message: str
    location: Location

    def __str__(self) -> str:
        return self.location.describe(self.message)


@dataclass(frozen=True)
class Selection:
    """BB's choice of a model, as far as it is written out. None is a value that is computed, or missing."""

    location: Location
    provider: str | None
    model: str | None
    level: str | None
    is_incomplete: bool


@dataclass(frozen=True)
class Script:
    path: str
    source: str
    meta: Meta
    edits: tuple[Edit, ...] = ()
    children: tuple[Reference, ...] = ()
    """The `workflow()` calls whose target is written out."""
    warnings: tuple[ScriptWarning, ...] = ()
    selections: tuple[Selection, ...] = ()

    @property
    def is_under_bb(self) -> bool:
        return ".bb" in self.path.split("/")

    def body(self) -> str:
        """The code that runs: the source with its edits."""
        source, pieces, position = self.source.encode(), [], 0
        for edit in self.edits:
            pieces += [source[position : edit.offset], edit.inserted.encode()]
            position = edit.offset + edit.removed
        return b"".join([*pieces, source[position:]]).decode()
