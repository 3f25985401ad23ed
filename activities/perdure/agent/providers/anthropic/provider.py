"""Calls the Messages API at Anthropic, or at a base URL that serves it in the same way."""

import asyncio
import os
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

import anthropic
import httpx2

from perdure.agent.key_command import key_from
from perdure.agent.provider import ProviderError, Request
from perdure.agent.providers.anthropic.body import encoded_body_of
from perdure.agent.providers.anthropic.messages_api import HEADER_VALUE, WEB_TOOLS, MessagesApi
from perdure.common.values import JsonObject
from perdure.settings.credentials import NO_KEY

_PATH = "v1/messages"


@lru_cache(maxsize=1)
def _address_of(client: anthropic.AsyncAnthropic) -> tuple[httpx2.URL, httpx2.Headers]:
    headers = httpx2.Headers()
    for name, value in client.default_headers.items():
        if isinstance(value, str):
            headers[name] = value
    return client.base_url.copy_with(raw_path=client.base_url.raw_path + _PATH.encode()), headers


class AnthropicProvider(MessagesApi[anthropic.AsyncAnthropic]):
    def __init__(self, api_key_command: str | None, _environment: Mapping[str, str] = os.environ) -> None:
        """Ignores the caller's environment: the SDK reads the worker's, so all runs on a worker share one account."""
        super().__init__()
        self._api_key_command = api_key_command
        self._connecting = asyncio.Lock()
        self.connections.client_options()  # loads the certificates now, so that the first request need not

    def forget_credentials(self, api_key_command: str | None) -> None:
        self._api_key_command, self._client = api_key_command, None

    def web_tools(self) -> Mapping[str, JsonObject]:
        return WEB_TOOLS

    async def _connected(self) -> anthropic.AsyncAnthropic:
        async with self._connecting:
            if self._client is None:
                client = self._new_client(None)
                if not (client.api_key or client.auth_token or client.credentials):
                    if self._api_key_command is None:
                        raise ProviderError("credentials", NO_KEY)
                    client = self._new_client(await key_from(self._api_key_command))
                if not re.fullmatch(HEADER_VALUE, client.api_key or client.auth_token or ""):
                    raise ProviderError(
                        "credentials", "The key holds a space, a line break or an odd character. Copy it again."
                    )
                self._client = client
            return self._client

    def _new_client(self, api_key: str | None) -> anthropic.AsyncAnthropic:
        workspace = os.environ.get("ANTHROPIC_WORKSPACE_ID", "").strip()  # the SDK does not send it with a key
        if not re.fullmatch(HEADER_VALUE, workspace):
            raise ProviderError("credentials", "ANTHROPIC_WORKSPACE_ID holds an odd character. Copy it again.")
        headers = {"anthropic-workspace-id": workspace} if workspace else None
        try:
            return anthropic.AsyncAnthropic(
                api_key=api_key, default_headers=headers, **self.connections.client_options()
            )
        except anthropic.AnthropicError as error:
            raise ProviderError("credentials", f"The Anthropic SDK's credentials cannot be used: {error}") from None

    def _can_renew(self) -> bool:
        return bool(self._api_key_command)

    async def _post(self, client: anthropic.AsyncAnthropic, request: Request) -> httpx2.Response:
        body = encoded_body_of(request)
        if client.custom_auth:
            return await client.post(f"/{_PATH}", content=body, cast_to=httpx2.Response, stream=True)
        # With a plain key, only the body differs between requests, and the SDK would spend more on the rest.
        url, headers = _address_of(client)
        return await self.connections.post(url, headers, body)

    def _secrets_of(self, client: anthropic.AsyncAnthropic) -> Sequence[str]:
        return [client.api_key or client.auth_token or ""]
