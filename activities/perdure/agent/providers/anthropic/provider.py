"""Calls the Messages API through the Anthropic SDK, and classifies all of its errors."""

import asyncio
import json
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path

import aiohttp
import anthropic
import httpx2

from perdure.agent.key_command import key_from
from perdure.agent.models import known_models, traits_of
from perdure.agent.provider import Model, ModelSession, ProviderError, Reply, Request
from perdure.agent.providers.failures import classify_failure
from perdure.agent.providers.stream import ReplyBuilder
from perdure.common.clock import awake_timeout
from perdure.common.values import Json, JsonObject, readable_json
from perdure.settings.credentials import NO_KEY

_CACHED = {"cache_control": {"type": "ephemeral"}}
_CONNECT_SECONDS = 15
_LONGEST_RETRY_AFTER = 3600.0
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}
_NEVER_SENT = (
    *(aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError),
    *(aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError),
)
# The later versions filter results with code execution, which not every model or account has.
_WEB_TOOLS = {
    "WebSearch": {"type": "web_search_20250305", "name": "web_search", "max_uses": 8},
    "WebFetch": {"type": "web_fetch_20250910", "name": "web_fetch", "max_uses": 8, "max_content_tokens": 20_000},
}
_NO_WEB = re.compile(r"web[ _](search|fetch)", re.I)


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
            if error.kind != "credentials":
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
                if not re.fullmatch(r"[!-~]*", client.api_key or client.auth_token or ""):
                    raise ProviderError(
                        "credentials", "The key holds a space, a line break or an odd character. Copy it again."
                    )
                self._client = client
            return self._client

    def _new_client(self, api_key: str | None) -> anthropic.AsyncAnthropic:
        timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS)
        try:
            return anthropic.AsyncAnthropic(api_key=api_key, max_retries=0, timeout=timeout, http_client=self._http)
        except anthropic.AnthropicError as error:
            raise ProviderError("credentials", f"The Anthropic SDK's credentials cannot be used: {error}") from None

    async def _stream(
        self, client: anthropic.AsyncAnthropic, request: Request, on_content: Callable[[], None]
    ) -> Reply:
        builder = ReplyBuilder()
        try:
            async with awake_timeout(request.stall_seconds) as heard:
                # The SDK's typed events are expensive to build, so the raw events are read instead.
                body = readable_json(_body(request)).encode()
                response = await client.post("/v1/messages", content=body, cast_to=httpx2.Response, stream=True)
                try:
                    async for sent in anthropic.AsyncStream.raw_events(response):
                        heard()
                        event = json.loads(sent.data) if sent.data.startswith("{") else {}
                        if "error" in (sent.event, event.get("type")):
                            raise _provider_error(client, None, event, may_be_billed=builder.has_content)
                        builder.add(event)
                        if builder.has_content:
                            on_content()
                finally:
                    await response.aclose()
            failure = "The model's stream ended early."
        except anthropic.APIStatusError as error:
            raise _provider_error(client, error.response, error.body) from None
        except TimeoutError:
            failure = f"The model was silent for {request.stall_seconds:g} s."
        except (anthropic.APIConnectionError, httpx2.TransportError, aiohttp.ClientError) as error:
            # The transport also reports a dropped connection as ConnectError, so only its cause tells them apart.
            cause: BaseException = error
            while cause.__cause__ and not isinstance(cause, aiohttp.ClientError):
                cause = cause.__cause__
            if isinstance(cause, _NEVER_SENT):
                host = client.base_url.host or "ANTHROPIC_BASE_URL"
                raise ProviderError("outage", f"No connection to {host}: {type(cause).__name__}") from None
            failure = f"The connection to the model was dropped ({type(cause).__name__})."
        except anthropic.AnthropicError as error:
            raise ProviderError("credentials", f"The Anthropic SDK could not sign in: {error}") from None
        except (ValueError, KeyError, httpx2.DecodingError):
            failure = "The model's stream was garbled."
        if reply := builder.reply():
            return reply
        raise ProviderError("outage", failure, may_be_billed=True)


def _transport() -> httpx2.AsyncClient:
    """Returns an aiohttp client, which uses less CPU than the default one. To aiohttp, 0 connections means no limit."""
    return anthropic.DefaultAioHttpClient(limits=httpx2.Limits(max_connections=0))


def _body(request: Request) -> JsonObject:
    traits = traits_of(request.model)
    *earlier, last = request.messages
    if last["role"] == "user":
        last = {**last, "content": [*last["content"][:-1], last["content"][-1] | _CACHED]}
    body = {
        "model": request.model,
        "max_tokens": request.max_tokens,
        "stream": True,
        "system": [{"type": "text", "text": request.system, **_CACHED}],
        "messages": [*earlier, last],
    }
    if request.tools:
        body["tools"] = request.tools
    if traits.thinks_adaptively:
        body["thinking"] = {"type": "adaptive"}
    if effort := traits.nearest_effort(request.effort):
        body["output_config"] = {"effort": effort}
    return body


def _provider_error(
    client: anthropic.AsyncAnthropic, response: httpx2.Response | None, body: Json, *, may_be_billed: bool = False
) -> ProviderError:
    """Converts an API error to a ProviderError. An error in mid-stream has no status, so its type is used."""
    details = body["error"] if isinstance(body, dict) and isinstance(body.get("error"), dict) else {"message": body}
    status = response.status_code if response else _STATUS_OF_TYPE.get(str(details.get("type")), 500)
    said = f"{status} {details.get('type', 'error')}: {details.get('message')}"
    error = classify_failure(
        status, said, secrets=[client.api_key or client.auth_token or ""], may_be_billed=may_be_billed
    )
    headers = response.headers if response else httpx2.Headers()
    # `x-should-retry: false` is ignored. It is meant for callers that wait seconds, and a run can wait for days.
    if error.kind == "outage" or (error.kind == "rejected" and headers.get("x-should-retry") == "true"):
        wait = min(_retry_after(headers), _LONGEST_RETRY_AFTER)
        return ProviderError("outage", str(error), retry_after=wait, may_be_billed=may_be_billed)
    if error.kind == "rejected" and _NO_WEB.search(said):
        return ProviderError(
            "rejected", f"{error} If there are no web tools here, set web_tools = false in config.toml."
        )
    return error


def _retry_after(headers: httpx2.Headers) -> float:
    for name, in_a_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) / in_a_second
    moment = parsedate_tz(headers.get("retry-after", ""))
    return max(0.0, mktime_tz(moment) - time.time()) if moment else 0.0
