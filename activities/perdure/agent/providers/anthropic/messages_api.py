"""Sends a request to the Messages API and reads its stream, with any of the Anthropic SDK's clients."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Generic, TypeVar

import aiohttp
import anthropic
import httpx2

from perdure.agent.models import known_models
from perdure.agent.provider import Model, ModelSession, ProviderError, Reply, Request
from perdure.agent.providers.anthropic.dialects import regular
from perdure.agent.providers.anthropic.errors import api_error, request_id_of
from perdure.agent.providers.anthropic.event_stream import EventDecoder
from perdure.agent.providers.stream import ReplyBuilder
from perdure.common.clock import awake_timeout
from perdure.common.values import Json, JsonObject

SdkClient = anthropic.AsyncAnthropic | anthropic.AsyncAnthropicBedrock | anthropic.AsyncAnthropicVertex
ClientT = TypeVar("ClientT", bound=SdkClient)

HEADER_VALUE = r"[!-~]*"
_TIMEOUT = httpx2.Timeout(None, connect=15)
_NEVER_SENT = (
    *(aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError),
    *(aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError),
)
# The later versions filter results with code execution, which not every model or account has.
WEB_TOOLS = {
    "WebSearch": {"type": "web_search_20250305", "name": "web_search", "max_uses": 8},
    "WebFetch": {"type": "web_fetch_20250910", "name": "web_fetch", "max_uses": 8, "max_content_tokens": 20_000},
}


class Connections:
    """An HTTP client that providers can share. After `close`, it connects again when it is needed."""

    def __init__(self) -> None:
        self._http: httpx2.AsyncClient | None = None

    def client_options(self) -> JsonObject:
        """Returns the arguments that every one of the SDK's clients is given."""
        if self._http is None:
            # aiohttp uses less CPU than the default client. To it, 0 connections means no limit.
            self._http = anthropic.DefaultAioHttpClient(limits=httpx2.Limits(max_connections=0))
        return {"max_retries": 0, "timeout": _TIMEOUT, "http_client": self._http}

    async def post(self, url: httpx2.URL, headers: httpx2.Headers, body: bytes) -> httpx2.Response:
        """Sends a request as the SDK's clients would, and raises the same errors."""
        http: httpx2.AsyncClient = self.client_options()["http_client"]
        request = httpx2.Request("POST", url, headers=headers, content=body, extensions={"timeout": _TIMEOUT.as_dict()})
        if http.cookies:
            http.cookies.set_cookie_header(request)
        try:
            response = await http.send(request, stream=True)
            if response.is_success:
                return response
            await response.aread()
        except Exception as error:
            raise anthropic.APIConnectionError(request=request) from error
        said: Json = response.text.strip()
        with suppress(ValueError, RecursionError):
            said = json.loads(said)
        raise anthropic.APIStatusError("The request failed.", response=response, body=said)

    async def close(self) -> None:
        http, self._http = self._http, None
        if http:
            await http.aclose()


class MessagesApi(ABC, Generic[ClientT]):
    """A provider that is its own session, because each request carries the whole conversation."""

    def __init__(self) -> None:
        self.connections = Connections()
        self._client: ClientT | None = None

    @abstractmethod
    async def _connected(self) -> ClientT:
        """Returns `_client`, after making one with new credentials if need be."""

    @abstractmethod
    def _can_renew(self) -> bool:
        """Whether a new client may have other credentials than the last."""

    @abstractmethod
    async def _post(self, client: ClientT, request: Request) -> httpx2.Response: ...

    @abstractmethod
    def _secrets_of(self, client: ClientT) -> Sequence[str]: ...

    async def disconnect(self) -> None:
        self._client = None
        await self.connections.close()

    def open(self, folder: Path) -> AbstractAsyncContextManager[ModelSession]:
        return nullcontext(self)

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
            if error.may_be_billed or not (was_cached and self._can_renew()):
                raise
        return await self._stream(await self._connected(), request, on_content)  # the credentials may have expired

    async def _stream(self, client: ClientT, request: Request, on_content: Callable[[], None]) -> Reply:
        builder, request_id, is_stall = ReplyBuilder(), None, False

        def on_event(event: JsonObject) -> None:
            heard()
            if event.get("type") == "error" or event.get("error"):
                raise api_error(response, event, secrets=self._secrets_of(client), may_be_billed=builder.has_begun)
            builder.add(event)
            if builder.has_content and event.get("type") != "ping":
                on_content()

        try:
            async with awake_timeout(request.stall_seconds) as heard:
                response = await self._post(client, request)
                request_id, media_type = request_id_of(response), response.headers.get("content-type", "")
                try:
                    await self._read(response, builder, on_event)
                finally:
                    await response.aclose()
            if not (builder.has_begun or "stream" in media_type):
                failure = f"Something other than a model answered at {client.base_url.host}, with {media_type[:60]!r}."
                raise ProviderError("outage", f"{failure} Check the proxy and the base URL.", status=200)
            failure = "The model's stream ended early."
        except anthropic.APIStatusError as error:
            raise api_error(error.response, error.body, secrets=self._secrets_of(client)) from None
        except TimeoutError:
            failure, is_stall = f"The model was silent for {request.stall_seconds:g} s.", True
        except (anthropic.APIConnectionError, httpx2.TransportError, aiohttp.ClientError) as error:
            # The transport also reports a dropped connection as ConnectError, so only its cause tells them apart.
            cause: BaseException = error
            while cause.__cause__ and not isinstance(cause, aiohttp.ClientError):
                cause = cause.__cause__
            if isinstance(cause, _NEVER_SENT):
                host = client.base_url.host or "the base URL"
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

    async def _read(
        self, response: httpx2.Response, builder: ReplyBuilder, on_event: Callable[[JsonObject], None]
    ) -> None:
        """Feeds a response to the builder. A gateway may send the whole message where a stream was asked for."""
        if "json" in response.headers.get("content-type", "") and (await response.aread()).lstrip().startswith(b"{"):
            on_event(whole := json.loads(response.content))
            if isinstance(whole.get("content"), list):
                builder.add_whole(whole)
            return
        decoder = EventDecoder()
        async for chunk in response.aiter_bytes():
            for event in decoder.feed(chunk):
                on_event(event)
