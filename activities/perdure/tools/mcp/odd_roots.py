"""Carries odd input schemas past the MCP SDK, which refuses a server's whole list of tools for one of them."""

from typing import TYPE_CHECKING, Literal

import msgspec

from perdure.common.values import Json, JsonObject

if TYPE_CHECKING:
    from mcp.client import ClientSession, MCPMessage, SendNext

_AS_GIVEN = "x-perdure-as-given"


class _Root(msgspec.Struct):
    """What the SDK asks of a schema's root."""

    type: Literal["object"]
    properties: dict[str, JsonObject | bool] | None = None
    required: list[str] | None = None
    draft: str | None = msgspec.field(default=None, name="$schema")


async def hide_odd_roots(message: "MCPMessage[ClientSession]", call_next: "SendNext") -> JsonObject:
    """A client's middleware. `as_given` undoes it."""
    result = await call_next(message)
    if message.method == "tools/list" and isinstance(tools := result.get("tools"), list):
        for tool in tools:
            if isinstance(tool, dict) and _is_odd(schema := tool.get("inputSchema")):
                tool["inputSchema"] = {"type": "object", _AS_GIVEN: schema if isinstance(schema, dict) else {}}
    return result


def as_given(schema: JsonObject) -> JsonObject:
    return given if isinstance(given := schema.get(_AS_GIVEN), dict) else schema


def _is_odd(schema: Json) -> bool:
    try:
        msgspec.convert(schema, _Root)
    except msgspec.ValidationError:
        return True
    return False
