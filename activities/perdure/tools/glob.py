from perdure.common.values import JsonObject
from perdure.tools.ripgrep import refuse_unknown, ripgrep
from perdure.tools.tool import ToolContext, built_in

_PARAMETERS: dict[str, JsonObject] = {
    "pattern": {"type": "string"},
    "path": {"type": "string", "description": "The folder to search"},
}


async def _glob(context: ToolContext, given: JsonObject) -> str:
    refuse_unknown(given, _PARAMETERS)
    found = await ripgrep(context, ["--files"], path=given.get("path", "."), glob=given["pattern"])
    return "\n".join([await context.shortened("\n".join(found.files)) or "No files match.", *found.notes])


GLOB = built_in("Glob", _PARAMETERS, ("pattern",), _glob)
