"""Calls the Messages API through the Anthropic SDK."""

import asyncio
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

import aiohttp
import anthropic
import httpx2

from perdure.agent.key_command import key_from
from perdure.agent.models import known_models
from perdure.agent.provider import Model, ModelSession, ProviderError, Reply, Request
from perdure.agent.providers.anthropic.body import body_of
from perdure.agent.providers.anthropic.dialects import regular
from perdure.agent.providers.anthropic.errors import api_error, request_id_of
from perdure.agent.providers.stream import ReplyBuilder
from perdure.common.clock import awake_timeout
from perdure.common.values import JsonObject, readable_json
from perdure.settings.credentials import NO_KEY

_CONNECT_SECONDS = 15
_HEADER_VALUE = r"[!-~]*"
_NEVER_SENT = (
    *(aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError),
    *(aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError),
)
# The later versions filter results with code execution, which not every model or account has.
_WEB_TOOLS = {
    "WebSearch": {"type": "web_search_20250305", "name": "web_search", "max_uses": 8},
    "WebFetch": {"type": "web_fetch_20250910", "name": "web_fetch", "max_uses": 8, "max_content_tokens": 20_000},
}


class AnthropicProvider:
    def __init__(self, api_key_command: str | None, _environment: Mapping[str, str] = os.environ) -> None:
        """Ignores the caller's environment: the SDK reads the worker's, so all runs on a worker share one account."""
        self._api_key_command = api_key_command
        self._client: anthropic.AsyncAnthropic | None = None
        self._connecting = asyncio.Lock()
        self._http = _transport()

    async def disconnect(self) -> None:
        http, self._http, self._client = self._http, _transport(), None
        await http.aclose()

    def forget_credentials(self, api_key_command: str | None) -> None:
        self._api_key_command, self._client = api_key_command, None

    def web_tools(self) -> Mapping[str, JsonObject]:
        return _WEB_TOOLS

    def open(self, folder: Path) -> AbstractAsyncContextManager[ModelSession]:
        return nullcontext(self)  # each request carries the whole conversation

    async def models(self) -> Sequence[Model]:
        return known_models()

    async def complete(self, request: Request, on_content: Callable[[], None]) -> Reply:
        was_cached = self._client is not None
        client = await self._connected()
        try:
            return await self._stream(client, request, on_content)
        except ProviderError as error:
            if error.kind != "credentials" and error.status != 403:
                raise
            if self._client is client:
                self._client = None
            if not (was_cached and self._api_key_command):
                raise
        return await self._stream(await self._connected(), request, on_content)  # the command's key may have expired

    async def _connected(self) -> anthropic.AsyncAnthropic:
        async with self._connecting:
            if self._client is None:
                client = self._new_client(None)
                if not (client.api_key or client.auth_token or client.credentials):
                    if self._api_key_command is None:
                        raise ProviderError("credentials", NO_KEY)
                    client = self._new_client(await key_from(self._api_key_command))
                if not re.fullmatch(_HEADER_VALUE, client.api_key or client.auth_token or ""):
                    raise ProviderError(
                        "credentials", "The key holds a space, a line break or an odd character. Copy it again."
                    )
                self._client = client
            return self._client

    def _new_client(self, api_key: str | None) -> anthropic.AsyncAnthropic:
        timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS)
        workspace = os.environ.get("ANTHROPIC_WORKSPACE_ID", "").strip()  # the SDK does not send it with a key
        if not re.fullmatch(_HEADER_VALUE, workspace):
            raise ProviderError("credentials", "ANTHROPIC_WORKSPACE_ID holds an odd character. Copy it again.")
        headers = {"anthropic-workspace-id": workspace} if workspace else None
        try:
            return anthropic.AsyncAnthropic(
                api_key=api_key, max_retries=0, timeout=timeout, http_client=self._http, default_headers=headers
            )
        except anthropic.AnthropicError as error:
            raise ProviderError("credentials", f"The Anthropic SDK's credentials cannot be used: {error}") from None

    async def _stream(
        self, client: anthropic.AsyncAnthropic, request: Request, on_content: Callable[[], None]
    ) -> Reply:
        builder, request_id, is_stall = ReplyBuilder(), None, False

        def on_event(event: JsonObject) -> None:
            heard()
            if event.get("type") == "error" or event.get("error"):
                raise api_error(response, event, secrets=_secrets_of(client), may_be_billed=builder.has_begun)
            builder.add(event)
            if builder.has_content and event.get("type") != "ping":
                on_content()

        try:
            async with awake_timeout(request.stall_seconds) as heard:
                body = readable_json(body_of(request)).encode()
                response = await client.post("/v1/messages", content=body, cast_to=httpx2.Response, stream=True)
                request_id, media_type = request_id_of(response), response.headers.get("content-type", "")
                try:
                    await _read(response, builder, on_event)
                finally:
                    await response.aclose()
            if not (builder.has_begun or "stream" in media_type):
                failure = f"Something other than a model answered at {client.base_url.host}, with {media_type[:60]!r}."
                raise ProviderError("outage", f"{failure} Check the proxy and the base URL.", status=200)
            failure = "The model's stream ended early."
        except anthropic.APIStatusError as error:
            raise api_error(error.response, error.body, secrets=_secrets_of(client)) from None
        except TimeoutError:
            failure, is_stall = f"The model was silent for {request.stall_seconds:g} s.", True
        except (anthropic.APIConnectionError, httpx2.TransportError, aiohttp.ClientError) as error:
            # The transport also reports a dropped connection as ConnectError, so only its cause tells them apart.
            cause: BaseException = error
            while cause.__cause__ and not isinstance(cause, aiohttp.ClientError):
                cause = cause.__cause__
            if isinstance(cause, _NEVER_SENT):
                host = client.base_url.host or "ANTHROPIC_BASE_URL"
                failure = f"No connection to {host}: {type(cause).__name__}"
                raise ProviderError("outage", failure, was_sent=False) from None
            failure = f"The connection to the model was dropped ({type(cause).__name__})."
        except anthropic.AnthropicError as error:
            raise ProviderError("credentials", f"The Anthropic SDK could not sign in: {error}") from None
        except (ValueError, KeyError, TypeError, AttributeError, httpx2.DecodingError):
            failure = "The model's stream was garbled."
        if reply := builder.reply():
            on_content()
            return regular(replace(reply, request_id=request_id), request)
        raise ProviderError("outage", failure, may_be_billed=True, is_stall=is_stall, request_id=request_id)


def _transport() -> httpx2.AsyncClient:
    """Returns an aiohttp client, which uses less CPU than the default one. To aiohttp, 0 connections means no limit."""
    return anthropic.DefaultAioHttpClient(limits=httpx2.Limits(max_connections=0))


async def _read(response: httpx2.Response, builder: ReplyBuilder, on_event: Callable[[JsonObject], None]) -> None:
    """Feeds a response to the builder. A gateway may send the whole message where a stream was asked for."""
    if "json" in response.headers.get("content-type", "") and (await response.aread()).lstrip().startswith(b"{"):
        on_event(whole := json.loads(response.content))
        if isinstance(whole.get("content"), list):
            builder.add_whole(whole)
        return
    # The SDK's typed events are expensive to build, so the raw events are read instead.
    async for sent in anthropic.AsyncStream.raw_events(response):
        event = json.loads(sent.data) if sent.data.startswith("{") else {}
        on_event({"type": "error", **event} if sent.event == "error" else event)


def _secrets_of(client: anthropic.AsyncAnthropic) -> list[str]:
    return [client.api_key or client.auth_token or ""]
