"""A checked script, as a run records it, and the errors and warnings that point into its source."""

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
        """Formats a message as a compiler does: the location, then the source line with a caret."""
        start = max(0, min(self.column - _EXCERPT_WIDTH // 2, len(self.source_line) - _EXCERPT_WIDTH))
        line = self.source_line.replace("\t", " ")
        indent = len(printable(line[start : self.column - 1]))
        excerpt = printable(line[start : start + _EXCERPT_WIDTH])
        return f"{self.file}:{self.line}:{self.column}: {message}\n    {excerpt}\n    {' ' * indent}^"


class ScriptError(Refused):
    def __init__(self, message: str, location: Location) -> None:
        super().__init__(location.describe(message), code="invalid_script")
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
    """Identifies a script by name, by path or by its text. Exactly one field is set."""

    name: str | None = None
    file: str | None = None
    script: str | None = None

    @staticmethod
    def from_argument(argument: Json) -> "Reference | None":
        """Returns the script that the first argument of `workflow()` refers to, or None if it is malformed."""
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
    """A BB script's choice of model, as far as it is given in literals. A computed or missing value is None."""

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
    """The targets of the `workflow()` calls whose first argument is a literal."""
    warnings: tuple[ScriptWarning, ...] = ()
    selections: tuple[Selection, ...] = ()
    option_names: tuple[str, ...] = ()
    agent_types: tuple[str, ...] = ()
    """These two hold what the calls of `agent()` give as literals."""
    plugin: str | None = None
    """The plugin that the script belongs to, in which its plain names are looked up first."""

    @property
    def is_under_bb(self) -> bool:
        return ".bb" in self.path.split("/")

    def body(self) -> str:
        """Returns the code to execute, which is the source with its edits applied."""
        source, pieces, position = self.source.encode(), [], 0
        for edit in self.edits:
            pieces += [source[position : edit.offset], edit.inserted.encode()]
            position = edit.offset + edit.removed
        return b"".join([*pieces, source[position:]]).decode()
