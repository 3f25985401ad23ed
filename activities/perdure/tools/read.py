import asyncio
import io
import os
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

from perdure.common.values import JsonObject
from perdure.tools.images import image_block, is_image
from perdure.tools.tool import Content, ToolContext, ToolError, built_in

_DEFAULT_LINES = 2000
_MAX_LINE = 16_000
_MAX_CHARACTERS = 100_000


def _lines(file: BinaryIO, skipped: int) -> Iterator[tuple[str, bool]]:
    """Yields a piece of each line, starting after `skipped` characters, and whether the line continues past it."""
    text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace", newline="\n")
    while piece := text.readline(_MAX_LINE):
        if piece[-1] == "\n":
            yield piece[skipped:].rstrip("\r\n"), False
            continue
        shown, length = piece[skipped:], len(piece)
        while not piece.endswith("\n") and (piece := text.readline(_MAX_LINE)):
            shown += piece[max(0, skipped - length) :] if len(shown) < _MAX_LINE + 3 else ""
            length += len(piece)
        shown = shown.rstrip("\r\n")
        yield shown[:_MAX_LINE], len(shown) > _MAX_LINE


def _numbered(file: BinaryIO, given: JsonObject) -> str:
    first, limit = max(1, int(given.get("offset", 1))), given.get("limit") or _DEFAULT_LINES
    column = max(1, int(given.get("column", 1)))
    shown: list[str] = []
    size = 0
    for number, (line, continues) in enumerate(islice(_lines(file, column - 1), first - 1, None), first):
        if len(shown) >= limit or size > _MAX_CHARACTERS:
            return "\n".join([*shown, f"[There is more. Go on with offset {number}.]"])
        shown.append(f"{number}\t{line}" + f" [This line goes on at column {column + _MAX_LINE}.]" * continues)
        size += len(line)
    return "\n".join(shown) or ("(the file is empty)" if first == 1 else f"(the file has fewer than {first} lines)")


def _content(context: ToolContext, given: JsonObject) -> Content:
    name = context.files.name_of(path := given["file_path"])
    with context.files.open(path, name) as file:
        context.reads.note(name, status := os.fstat(file.fileno()))
        start = file.read(8192)
        file.seek(0)
        if is_image(start):
            return [image_block(file)]
        if b"\0" in start or start.startswith(b"%PDF-"):
            raise ToolError(f"{path} is not text in UTF-8 ({status.st_size:,} bytes). Inspect it with a command.")
        return _numbered(file, given)


async def _read(context: ToolContext, given: JsonObject) -> Content:
    return await asyncio.to_thread(_content, context, given)


READ = built_in(
    "Read",
    {
        "file_path": {"type": "string", "description": "Absolute, or from the working directory"},
        "offset": {"type": "integer", "minimum": 0, "maximum": 10**12, "description": "The first line, from 1"},
        "limit": {"type": "integer", "minimum": 0, "description": "How many lines"},
        "column": {"type": "integer", "minimum": 0, "description": "For the rest of a very long line"},
    },
    ("file_path",),
    _read,
)
