import asyncio
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

from perdure.common.values import JsonObject
from perdure.tools.tool import Tool, ToolError, Workbench

_DEFAULT_LINES = 2000
_MAX_LINE_BYTES = 16_000
_MAX_CHARACTERS = 100_000


def _lines(file: BinaryIO) -> Iterator[bytes]:
    while line := file.readline(_MAX_LINE_BYTES):
        if len(line) == _MAX_LINE_BYTES and not line.endswith(b"\n"):
            while (rest := file.readline(1 << 20)) and not rest.endswith(b"\n"):
                pass
            line += b" [the rest of this line is left out]"
        yield line


def _numbered(bench: Workbench, given: JsonObject) -> str:
    first, limit = max(1, int(given.get("offset", 1))), given.get("limit") or _DEFAULT_LINES
    shown: list[str] = []
    size = 0
    with bench.files.open(given["file_path"]) as file:
        if b"\0" in file.read(8192):
            raise ToolError(f"{given['file_path']} is not text. Inspect it with a command.")
        file.seek(0)
        for number, line in enumerate(islice(_lines(file), first - 1, None), first):
            if len(shown) >= limit or size > _MAX_CHARACTERS:
                return "\n".join([*shown, f"[There is more. Go on with offset {number}.]"])
            text = line.decode(errors="replace").rstrip("\r\n")
            shown.append(f"{number}\t{text}")
            size += len(line)
    return "\n".join(shown) or ("(the file is empty)" if first == 1 else f"(the file has fewer than {first} lines)")


async def _read(bench: Workbench, given: JsonObject) -> str:
    return await asyncio.to_thread(_numbered, bench, given)


READ = Tool(
    "Read",
    {
        "file_path": {"type": "string", "description": "Absolute, or from the working directory"},
        "offset": {"type": "integer", "minimum": 0, "description": "The first line, from 1"},
        "limit": {"type": "integer", "minimum": 0, "description": "How many lines"},
    },
    ("file_path",),
    _read,
)
