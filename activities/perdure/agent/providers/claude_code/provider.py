"""Claude Code as a provider, through the Claude Agent SDK."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from pathlib import Path

import claude_agent_sdk as sdk

from perdure.agent.models import known_models
from perdure.agent.prompts import prompt
from perdure.agent.provider import Model, ModelSession, ProviderError, Reply, Request
from perdure.agent.providers.child import Child
from perdure.agent.providers.claude_code import launch as launch
from perdure.agent.providers.claude_code.session_file import SessionFile
from perdure.agent.providers.claude_code.transport import ChildTransport, ParkedTools
from perdure.agent.providers.failures import classify_failure
from perdure.agent.providers.program_session import SessionGone, news_in, own_tools, program_session, web_tool_names
from perdure.agent.providers.retelling import retold
from perdure.agent.providers.stream import ReplyBuilder
from perdure.common.values import JsonObject
from perdure.model.calls import Usage

_KEY_REMEDY = "Export ANTHROPIC_API_KEY or CLAUDE_CODE_OAUTH_TOKEN, or sign in with `claude auth login`."
_BROKEN_STREAM = "The model's stream ended early."
_STATUS_OF_ERROR = {"authentication_failed": 401, "billing_error": 402, "invalid_request": 400, "model_not_found": 404}
_COUNTS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")


class ClaudeCodeProvider:
    def __init__(self, api_key_command: str | None, environment: Mapping[str, str] = os.environ) -> None:
        self._api_key_command, self._environment = api_key_command, environment

    def web_tools(self) -> Mapping[str, JsonObject]:
        return {name: {"name": name} for name in ("WebSearch", "WebFetch")}

    def open(self, folder: Path) -> AbstractAsyncContextManager[ModelSession]:
        return program_session(folder, lambda: _Program(folder, self._api_key_command, self._environment))

    async def models(self) -> Sequence[Model]:
        return known_models()


class _Program:
    def __init__(self, folder: Path, api_key_command: str | None, environment: Mapping[str, str]) -> None:
        self.bookmark: JsonObject = {}
        self._folder, self._api_key_command, self._environment = folder, api_key_command, environment
        self._child = Child("Claude Code")
        self._transport = ChildTransport(self._child)
        self._client: sdk.ClaudeSDKClient | None = None
        self._counted = Usage()
        self._has_uncounted_requests = False

    async def start(self, request: Request, bookmark: JsonObject | None) -> None:
        variables = await launch.variables(self._folder, self._api_key_command, self._environment)
        self._secrets = [variables[name] for name in launch.KEYS if name in variables]
        self._session_file = SessionFile(variables)
        self._web, self._tools = web_tool_names(request), ParkedTools(own_tools(request))
        system_file = self._folder / "system.txt"
        system_file.write_text(f"{request.system}\n\n{prompt('program_folder')}", "utf-8", errors="replace")
        await self._child.start(launch.command(request, system_file, bookmark), self._folder, variables)
        server = sdk.McpSdkServerConfig(type="sdk", name=launch.SERVER, instance=self._tools.server)
        options = sdk.ClaudeAgentOptions(mcp_servers={launch.SERVER: server}, verbatim_prompts=True)
        self._client = sdk.ClaudeSDKClient(options, self._transport)
        try:
            await self._client.connect()
        except Exception as error:  # the SDK raises plain Exceptions
            if bookmark and self._transport.ending:
                raise SessionGone from None
            raise self._transport.ending or ProviderError("outage", f"Claude Code did not start: {error}") from None
        self._messages = self._client.receive_messages()
        if bookmark:
            self._counted = await self._total_usage()
        await self._say(news_in(request.messages) if bookmark else retold(request.messages))

    async def tell(self, blocks: list[JsonObject]) -> None:
        if blocks and blocks[0]["type"] == "text":
            await self._say(blocks)
        else:
            for result in blocks:
                self._tools.release(result)

    async def next_reply(self, heard: Callable[[], None], on_content: Callable[[], None]) -> Reply:
        builder, usage, cause = ReplyBuilder(), Usage(), ""
        ended: Reply | None = None
        while True:
            match message := await self._next_message():
                case sdk.StreamEvent(event=event):
                    heard()
                    if event["type"] == "message_start":  # Claude Code retries an empty reply by itself
                        builder, ended = ReplyBuilder(), None
                    builder.add(event)
                    if builder.has_content:
                        on_content()
                    if event["type"] == "message_stop":
                        ended = await self._whole_reply(builder)
                        usage += ended.usage
                        if ended.stop_reason != "end_turn" or any(b["type"] == "tool_use" for b in ended.content):
                            return await self._finished(ended, usage)
                case sdk.AssistantMessage(error=None):
                    self.bookmark = {"session": message.session_id, "message": message.uuid}
                case sdk.AssistantMessage():
                    cause = str(message.error)
                case sdk.SystemMessage() if message.data.get("status") == "compacting":
                    heard()
                    self._has_uncounted_requests = True
                case sdk.ResultMessage() if ended and not message.is_error:
                    return await self._finished(ended, usage)
                case sdk.ResultMessage():
                    raise classify_failure(
                        message.api_error_status or _STATUS_OF_ERROR.get(cause),
                        message.result or " ".join(message.errors or []) or _BROKEN_STREAM,
                        secrets=self._secrets,
                        key_remedy=_KEY_REMEDY,
                        may_be_billed=builder.has_content,
                    )

    async def stop(self) -> None:
        await self._transport.close()
        if self._client:
            await asyncio.shield(self._client.disconnect())

    async def _say(self, blocks: list[JsonObject]) -> None:
        async def messages() -> AsyncIterator[JsonObject]:
            content = blocks or [{"type": "text", "text": prompt("go_on")}]
            yield {"type": "user", "message": {"role": "user", "content": content}, "parent_tool_use_id": None}

        assert self._client
        await self._client.query(messages())

    async def _whole_reply(self, builder: ReplyBuilder) -> Reply:
        """Returns the streamed reply, and interrupts Claude Code if the reply was cut off.

        Claude Code would otherwise request the rest by itself, and treat that part as the whole reply.
        """
        reply = builder.reply()
        if not reply or reply.stop_reason not in ("end_turn", "tool_use"):
            await self._transport.ask("interrupt")
        if not reply:
            raise ProviderError("outage", _BROKEN_STREAM, may_be_billed=True)
        return reply

    async def _next_message(self) -> sdk.Message:
        try:
            return await anext(self._messages)
        except Exception as error:
            raise self._transport.ending or ProviderError("outage", f"Claude Code broke off: {error}") from None

    async def _finished(self, reply: Reply, usage: Usage) -> Reply:
        content = [
            block | {"type": "server_tool_use"} if block["type"] == "tool_use" and block["name"] in self._web else block
            for block in reply.content
        ]
        kinds, stop = {block["type"] for block in content}, reply.stop_reason
        if "server_tool_use" in kinds and "tool_use" not in kinds:
            stop = "pause_turn" if stop in ("tool_use", "end_turn") else stop
        elif self._has_uncounted_requests:  # Claude Code is idle only now, so its total can be trusted
            usage += _excess(await self._total_usage(), self._counted + usage)
            self._has_uncounted_requests = False
        self._has_uncounted_requests |= "server_tool_use" in kinds
        self._counted += usage
        await self._session_file.reach(self.bookmark)
        return replace(reply, content=content, stop_reason=stop, usage=usage)

    async def _total_usage(self) -> Usage:
        """Returns the session's usage, including summary and web tool requests, whose streams are not forwarded."""
        models = (await self._transport.ask("get_usage")).get("session", {}).get("model_usage", {})
        given, made, read, written = (sum(model.get(name, 0) for model in models.values()) for name in _COUNTS)
        return Usage(given, made, read, written)


def _excess(total: Usage, counted: Usage) -> Usage:
    return Usage(
        max(0, total.input_tokens - counted.input_tokens),
        max(0, total.output_tokens - counted.output_tokens),
        max(0, total.cache_read_tokens - counted.cache_read_tokens),
        max(0, total.cache_write_tokens - counted.cache_write_tokens),
    )
