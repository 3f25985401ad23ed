import os
import re
from pathlib import PurePosixPath

from perdure.common.values import JsonObject
from perdure.tools.ripgrep import ripgrep
from perdure.tools.tool import ToolContext, built_in


async def _glob(context: ToolContext, given: JsonObject) -> str:
    folder, pattern = PurePosixPath(os.path.expanduser(given.get("path", "."))), PurePosixPath(given["pattern"])
    if pattern.is_absolute() or ".." in pattern.parts:  # ripgrep matches only below where it runs
        fixed = next(
            (at for at, part in enumerate(pattern.parts) if re.search(r"[*?\[{]", part)), len(pattern.parts) - 1
        )
        folder, pattern = folder.joinpath(*pattern.parts[:fixed]), PurePosixPath("/", *pattern.parts[fixed:])
    listing = await ripgrep(context, ["--files", f"--glob={pattern}"], folder=str(folder))
    return await context.shortened("\n".join(str(folder / name) for name in listing.splitlines())) or "No files match."


GLOB = built_in(
    "Glob",
    {"pattern": {"type": "string"}, "path": {"type": "string", "description": "The folder to search"}},
    ("pattern",),
    _glob,
)
