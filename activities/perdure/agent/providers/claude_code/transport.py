"""A transport for the Claude Agent SDK, and an MCP server whose tool calls wait for perdure's results."""

import asyncio
import json
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any

from claude_agent_sdk import Transport
from mcp.server import Server
from mcp.types import CallToolRequestParams, CallToolResult, ListToolsResult, Tool

from perdure.agent.providers.child import Child, Ended
from perdure.agent.providers.claude_code.launch import SERVER
from perdure.agent.providers.program_session import result_blocks
from perdure.common.values import JsonObject

_WHOLE_RESULTS = {"anthropic/maxResultSizeChars": 500_000}
"""Tool metadata that stops Claude Code from replacing a long result with a path that the agent cannot read."""


class ChildTransport(Transport):
    """Replaces the SDK's transport, which passes on all of the worker's variables and can outlive a killed worker."""

    def __init__(self, child: Child) -> None:
        self._child = child
        self._questions: dict[str, asyncio.Future[JsonObject]] = {}
        self._is_closed = False
        self.ending: Ended | None = None

    async def connect(self) -> None:
        pass

    def is_ready(self) -> bool:
        return self.ending is None

    async def write(self, data: str) -> None:
        self._child.send(json.loads(data))

    async def read_messages(self) -> AsyncIterator[JsonObject]:
        try:
            while True:
                message = await self._child.receive()
                response = message["response"] if message.get("type") == "control_response" else {}
                if question := self._questions.pop(response.get("request_id", ""), None):
                    if not question.done():
                        question.set_result(response.get("response") or {})
                else:
                    yield message
        except Ended as ending:
            self.ending = ending
            for question in self._questions.values():
                if not question.done():
                    question.set_result({})
            if not self._is_closed:
                raise  # otherwise the SDK would keep waiting for its answers

    async def ask(self, subtype: str) -> JsonObject:
        """Sends a control request that the SDK has no method for. Returns an empty object if there is no answer."""
        if self.ending:
            return {}
        name = str(uuid.uuid4())
        self._questions[name] = answer = asyncio.Future[JsonObject]()
        self._child.send({"type": "control_request", "request_id": name, "request": {"subtype": subtype}})
        return await answer

    async def end_input(self) -> None:
        pass

    async def close(self) -> None:
        self._is_closed = True
        await self._child.stop()


class ParkedTools:
    """An MCP server that holds each tool call until perdure supplies its result.

    The SDK's own helper would validate the input itself, and does not tell a tool which call it is serving.
    """

    def __init__(self, tools: list[JsonObject]) -> None:
        self._tools = tools
        self._results: defaultdict[str, asyncio.Queue[JsonObject]] = defaultdict(asyncio.Queue)
        self.server = Server(SERVER, version="1", on_list_tools=self._list, on_call_tool=self._call)

    def release(self, result: JsonObject) -> None:
        """Supplies a call's result. The program makes its calls one by one, so a result may come before its call."""
        self._results[result["tool_use_id"]].put_nowait(result)

    async def _list(self, context: Any, parameters: Any) -> ListToolsResult:
        return ListToolsResult(
            tools=[
                Tool(
                    name=tool["name"],
                    description=tool.get("description"),
                    input_schema=tool["input_schema"],
                    _meta=_WHOLE_RESULTS,
                )
                for tool in self._tools
            ]
        )

    async def _call(self, context: Any, parameters: CallToolRequestParams) -> CallToolResult:
        call_id = str(dict(parameters.meta or {})["claudecode/toolUseId"])
        result = await self._results[call_id].get()
        del self._results[call_id]
        content = [_mcp_block(block) for block in result_blocks(result)]
        return CallToolResult.model_validate({"content": content, "isError": result.get("is_error", False)})


def _mcp_block(block: JsonObject) -> JsonObject:
    if block["type"] == "image":
        return {"type": "image", "data": block["source"]["data"], "mimeType": block["source"]["media_type"]}
    return {"type": "text", "text": block["text"]}
