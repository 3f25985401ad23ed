import asyncio

from perdure.common.text import counted, size_in_words, well_formed
from perdure.common.values import JsonObject
from perdure.tools.line_ends import replaced
from perdure.tools.tool import ToolContext, ToolError, built_in

_MAX_FILE_BYTES = 64 << 20


def _change(context: ToolContext, given: JsonObject) -> str:
    """Applies an edit. It works on bytes, so that the rest of the file stays exactly as it was."""
    path = given["file_path"]
    old, new = (well_formed(given[name]).encode() for name in ("old_string", "new_string"))
    if not old or old == new:
        raise ToolError("old_string must not be empty, and must differ from new_string. Make a new file with Write.")
    with context.files.changing(path, create=False):
        with context.files.open(path) as file:
            was_current = context.reads.is_current(name := context.files.name_of(path), file)
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise ToolError(f"{path} is larger than {size_in_words(_MAX_FILE_BYTES)}. Change it with a command.")
        changed, count = replaced(data, old, new)
        if count == 0:
            raise ToolError(f"old_string is not in {path}. Read the file again, and copy the text exactly.")
        if count > 1 and not given.get("replace_all"):
            raise ToolError(f"old_string is in {path} {count} times. Add surrounding lines, or set replace_all.")
        status = context.files.replace(path, changed)
        if was_current:
            context.reads.note(name, status)
    return f"Made {counted(count, 'replacement')} in {path}."


async def _edit(context: ToolContext, given: JsonObject) -> str:
    return await asyncio.to_thread(_change, context, given)


EDIT = built_in(
    "Edit",
    {
        "file_path": {"type": "string"},
        "old_string": {"type": "string"},
        "new_string": {"type": "string"},
        "replace_all": {"type": "boolean"},
    },
    ("file_path", "old_string", "new_string"),
    _edit,
    writes=True,
)
