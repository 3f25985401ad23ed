import asyncio

from perdure.common.text import well_formed
from perdure.common.values import JsonObject
from perdure.tools.tool import Tool, Workbench, file_changes


def _replace(bench: Workbench, given: JsonObject) -> str:
    data = well_formed(given["content"]).encode()
    with file_changes:
        bench.files.replace(given["file_path"], data)
    return f"Wrote {len(data):,} bytes to {given['file_path']}."


async def _write(bench: Workbench, given: JsonObject) -> str:
    return await asyncio.to_thread(_replace, bench, given)


WRITE = Tool(
    "Write",
    {"file_path": {"type": "string"}, "content": {"type": "string"}},
    ("file_path", "content"),
    _write,
    writes=True,
)
