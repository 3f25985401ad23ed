"""Serves the MCP protocol: lists the tools, validates each call's arguments, and keeps replies small."""

from pathlib import Path
from typing import Any

import yaml

from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from perdure.client import Client
from perdure.common.errors import PerdureError, Refused
from perdure.common.text import suggestion, well_formed, without_middle
from perdure.common.values import JsonObject, readable_json
from perdure.local.state import this_version
from perdure.mcp.handlers import MAX_REPLY_BYTES, Handlers
from perdure.script.schema import Schema

_DESCRIBED = yaml.safe_load(Path(__file__).with_name("tools.yaml").read_text(encoding="utf-8"))
_TOOLS = {
    name: types.Tool(
        name=name,
        description=tool["description"],
        input_schema={
            "type": "object",
            "properties": tool.get("properties", {}),
            "required": tool.get("required", []),
            "additionalProperties": False,
        },
        annotations=types.ToolAnnotations(read_only_hint=tool.get("readOnly", False)),
    )
    for name, tool in _DESCRIBED["tools"].items()
}


async def serve(client: Client, flags: JsonObject) -> None:
    handlers = Handlers(client, flags)

    async def list_tools(_context: Any, _params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(_TOOLS.values()))

    async def call_tool(_context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            given = _checked(params.name, params.arguments or {})
            reply = await getattr(handlers, params.name)(given)
        except PerdureError as error:
            return _result(without_middle(str(error), MAX_REPLY_BYTES // 4), is_error=True)
        return _result(reply if isinstance(reply, str) else readable_json(reply), is_error=False)

    server: Server[Any] = Server(
        "perdure",
        version=this_version(),
        instructions=_DESCRIBED["instructions"],
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())


def _checked(name: str, arguments: JsonObject) -> JsonObject:
    if name not in _TOOLS:
        raise Refused(f"There is no tool {name!r}. {suggestion(name, _TOOLS)}")
    schema = _TOOLS[name].input_schema
    for unknown in arguments.keys() - schema["properties"].keys():
        raise Refused(
            f"{name} takes no {unknown!r}. {suggestion(unknown, schema['properties'])} "
            "The workspace, grants and limits are flags of perdure mcp, which only the user can change."
        )
    given = {key: value for key, value in arguments.items() if value is not None or key == "value"}
    if faults := Schema(schema).faults(given, name):
        raise Refused(faults)
    return given


def _result(text: str, *, is_error: bool) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(type="text", text=well_formed(text))], is_error=is_error)
