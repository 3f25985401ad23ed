import os

from perdure.common.values import JsonObject
from perdure.tools.ripgrep import ripgrep
from perdure.tools.tool import ToolContext, built_in

_MODES = {"content": "--line-number", "files_with_matches": "--files-with-matches", "count": "--count"}


async def _grep(context: ToolContext, given: JsonObject) -> str:
    options = [
        _MODES[given.get("output_mode", "content")],
        "--with-filename",
        "--max-columns=500",
        "--max-columns-preview",
    ]
    options += [f"--glob={given['glob']}"] if given.get("glob") else []
    options += ["--ignore-case"] if given.get("-i") else []
    options += [f"--context={int(given['-C'])}"] if given.get("-C") else []
    operands = [os.path.expanduser(given["path"])] if given.get("path") else []
    found = await ripgrep(context, [*options, f"--regexp={given['pattern']}"], operands)
    return await context.shortened(found) or "No matches."


GREP = built_in(
    "Grep",
    {
        "pattern": {"type": "string"},
        "path": {"type": "string", "description": "The file or folder to search"},
        "glob": {"type": "string", "description": "Only files like this, such as *.py"},
        "output_mode": {"type": "string", "enum": list(_MODES)},
        "-i": {"type": "boolean", "description": "Ignore case"},
        "-C": {"type": "integer", "minimum": 0, "description": "Lines of context"},
    },
    ("pattern",),
    _grep,
)
