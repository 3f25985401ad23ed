"""ToolSearch and UseTool, which stand in for tools that are too many to describe in every request."""

import re
from collections.abc import Sequence

from perdure.common.values import JsonObject, readable_json
from perdure.tools.listing import listing
from perdure.tools.tool import Tool, ToolContext, ToolError, built_in

_LISTING_CHARACTERS = 4000
_MOST_FOUND = 5


def search_tool(tools: Sequence[Tool]) -> Tool:
    async def search(context: ToolContext, given: JsonObject) -> str:
        words = set(re.findall(r"[\w-]+", given["query"].lower()))

        def score(tool: Tool) -> int:
            return sum(3 * (word in tool.name.lower()) + (word in tool.description.lower()) for word in words)

        named = [tool for tool in tools if tool.name.lower() in words]
        found = named or sorted(filter(score, tools), key=score, reverse=True)[:_MOST_FOUND]
        text = "\n".join(readable_json(tool.original) for tool in found)
        return await context.shortened(text) or "No tool matches. Try other words."

    names = listing({tool.name: tool.description for tool in tools}, _LISTING_CHARACTERS)
    return built_in("ToolSearch", {"query": {"type": "string"}}, ("query",), search, listing=names)


async def _not_found(_context: ToolContext, given: JsonObject) -> str:
    raise ToolError(f"There is no tool {given['name']!r}. Find its name with ToolSearch.")


USE_TOOL = built_in("UseTool", {"name": {"type": "string"}, "input": {"type": "object"}}, ("name", "input"), _not_found)
"""The UseTool definition. Calls that name a known tool are redirected to it, so this action only reports errors."""
