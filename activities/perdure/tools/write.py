import asyncio
from codecs import BOM_UTF8
from contextlib import suppress

from perdure.common.text import well_formed
from perdure.common.values import JsonObject
from perdure.tools.line_ends import is_all_crlf, with_crlf
from perdure.tools.tool import ToolContext, ToolError, built_in

_SAMPLE_BYTES = 1 << 20
_UNREADABLE = "\ufffd".encode()


def _in_the_style_of(before: bytes, data: bytes) -> bytes:
    data = with_crlf(data) if is_all_crlf(before) else data
    return BOM_UTF8 + data.removeprefix(BOM_UTF8) if before.startswith(BOM_UTF8) else data


def _replace(context: ToolContext, given: JsonObject) -> str:
    path, data = given["file_path"], well_formed(given["content"]).encode()
    with context.files.changing(path, create=True):
        name = context.files.name_of(path)
        with suppress(FileNotFoundError), context.files.open(path) as file:
            if not context.reads.is_current(name, file):
                raise ToolError(f"{path} has changed since you last saw it. Read it, and keep what is new in it.")
            before = file.read(_SAMPLE_BYTES)
            if (
                _UNREADABLE in data
                and _UNREADABLE not in before
                and _UNREADABLE in before.decode(errors="replace").encode()
            ):
                raise ToolError(f"{path} is not UTF-8, and this would lose what Read could not show. Use Edit.")
            data = _in_the_style_of(before, data)
        context.reads.note(name, context.files.replace(path, data))
    return f"Wrote {len(data):,} bytes to {path}."


async def _write(context: ToolContext, given: JsonObject) -> str:
    return await asyncio.to_thread(_replace, context, given)


WRITE = built_in(
    "Write",
    {"file_path": {"type": "string"}, "content": {"type": "string"}},
    ("file_path", "content"),
    _write,
    writes=True,
)
