"""A run's MCP servers. Its agents on one worker share one connection to each."""

import asyncio
import base64
import io
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from perdure.common.errors import Refused
from perdure.common.text import well_formed
from perdure.common.values import JsonObject, digest, readable_json
from perdure.model.plan import McpTool, Plan
from perdure.tools.images import image_block
from perdure.tools.mcp.config import Server, expanded, read_servers, variables_in
from perdure.tools.mcp.odd_roots import as_given
from perdure.tools.tool import Content, Tool, ToolContext, ToolError

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import CallToolResult
    from mcp.types import Tool as ListedTool

    from perdure.tools.mcp.connection import Connection

_IDLE_SECONDS = 3600
_MAX_TOOLS = 5000
_LONGEST_NAME = 64
_LONGEST_DESCRIPTION = 4000


class Servers:
    def __init__(self, plan: Plan, variables: Callable[[], Mapping[str, str]]) -> None:
        self._plan, self._variables = plan, variables
        self._settings: dict[str, Server] | None = None
        self._connections: dict[str, Connection] = {}
        self._replaced: list[Connection] = []
        self._idle: asyncio.TimerHandle | None = None
        self._calls = 0

    def settings(self) -> dict[str, Server]:
        """Returns the servers' settings.

        Raises Refused if they have changed since the run began, because an agent may have changed them.
        """
        if self._settings is None:
            found = read_servers(files := self._plan.options.mcp_config)
            if self._plan.mcp_digest not in (None, digest(found)):
                raise Refused(f"{', '.join(files)} has changed since the run began. Restore it, or stop and resume.")
            for name, server in found.items():
                try:
                    expanded(server, self._variables())
                except Refused as refused:
                    raise Refused(f"The MCP server {name} cannot be started. {refused}") from None
            self._settings = found
        return self._settings

    async def discover(self) -> tuple[McpTool, ...]:
        """Returns the tools of every server. Raises Refused if any server does not answer."""
        names = list(self.settings())
        try:
            listed = await asyncio.gather(*(self._connection(name).ask(_list_tools) for name in names))
        except ToolError as error:
            raise Refused(f"{error}\nFix it, or take it out of {', '.join(self._plan.options.mcp_config)}.") from None
        finally:
            await self.close()
        found: dict[str, McpTool] = {}
        for server, tools in zip(names, listed, strict=True):
            for tool in tools:
                name = _name_for(server, tool.name, found)
                said = well_formed(tool.description or tool.title or tool.name)[:_LONGEST_DESCRIPTION]
                is_read_only = bool(tool.annotations and tool.annotations.read_only_hint)
                found[name] = McpTool(name, server, tool.name, said, as_given(tool.input_schema), is_read_only)
        return tuple(found.values())

    def tools(self) -> list[Tool]:
        return [
            Tool(
                each.name, each.description, each.input_schema, partial(self._call, each), not each.is_read_only, False
            )
            for each in self._plan.mcp_tools
        ]

    async def close(self) -> None:
        if self._idle:
            self._idle.cancel()
        connections, self._connections, self._replaced = [*self._connections.values(), *self._replaced], {}, []
        await asyncio.gather(*(connection.close() for connection in connections))

    async def _call(self, tool: McpTool, context: ToolContext, given: JsonObject) -> Content:
        if self._idle:
            self._idle.cancel()
        self._calls += 1
        try:
            result = await self._connection(tool.server).ask(lambda client: client.call_tool(tool.own_name, given))
        finally:
            self._calls -= 1
            if not self._calls:  # close when idle, because only one worker is told that a run has ended
                self._idle = asyncio.get_running_loop().call_later(
                    _IDLE_SECONDS, lambda: asyncio.ensure_future(self.close())
                )
        text, images = await asyncio.to_thread(_read_result, result)
        text = await context.shortened(text)
        if result.is_error:
            raise ToolError(text)
        return (
            [*([{"type": "text", "text": text}] if text.strip() else []), *images] if images else text or "(no output)"
        )

    def _connection(self, name: str) -> "Connection":
        from perdure.tools.mcp.connection import Connection  # slow to import

        server, variables = self.settings()[name], self._variables()
        if (known := self._connections.get(name)) and known.server != expanded(server, variables):
            self._replaced.append(self._connections.pop(name))  # `unpause` has brought a new token
        if name not in self._connections:
            secrets = [variables.get(each, "") for each in variables_in({name: server})]
            place = self._plan.options.workspace, self._plan.shell
            self._connections[name] = Connection(name, expanded(server, variables), *place, secrets)
        return self._connections[name]


def safe_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)


def _name_for(server: str, tool: str, taken: Mapping[str, McpTool]) -> str:
    name = f"mcp__{safe_name(server)}__{safe_name(tool)}"
    if len(name) > _LONGEST_NAME or name in taken:
        return f"{name[: _LONGEST_NAME - 7]}_{digest((server, tool))[:6]}"
    return name


async def _list_tools(client: "Client") -> list["ListedTool"]:
    if client.server_capabilities.tools is None:
        return []
    tools, cursor = [], None
    for _ in range(_MAX_TOOLS):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if len(tools) > _MAX_TOOLS:
            break
        if not (cursor := page.next_cursor):
            return tools
    raise ValueError(f"it lists more than {_MAX_TOOLS:,} tools")


def _read_result(result: "CallToolResult") -> tuple[str, list[JsonObject]]:
    texts, images = [], []
    for block in result.content:
        if block.type == "text":
            texts.append(block.text)
        elif block.type == "image":
            try:
                images.append(image_block(io.BytesIO(base64.b64decode(block.data))))
            except (ToolError, ValueError) as error:
                texts.append(f"[{error}]")
        elif block.type == "resource":
            texts.append(getattr(block.resource, "text", f"[Binary content at {block.resource.uri}]"))
        else:
            texts.append(f"[A link to {block.uri}]" if block.type == "resource_link" else "[Audio, which is left out]")
    if not texts and result.structured_content is not None:
        texts.append(readable_json(result.structured_content))
    return "\n".join(texts), images
