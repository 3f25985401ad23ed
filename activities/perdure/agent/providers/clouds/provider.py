"""What the clouds' providers share. The SDK's client is given everything outright, so it looks nothing up."""

import asyncio
import json
import math
import re
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar
from weakref import WeakKeyDictionary

import anthropic
import httpx2

from perdure.agent.cloud_ids import cloud_id
from perdure.agent.provider import ProviderError, Reply, Request
from perdure.agent.providers.anthropic.body import body_of
from perdure.agent.providers.anthropic.messages_api import WEB_TOOLS, MessagesApi, SdkClient
from perdure.agent.providers.clouds.login import Login, log_in
from perdure.agent.providers.failures import without_secrets
from perdure.common.values import JsonObject, readable_json
from perdure.settings.credentials import cloud_variables
from perdure.settings.providers import CLOUDS


class CloudProvider(MessagesApi[SdkClient]):
    name: ClassVar[str]
    web_tool_names: ClassVar[tuple[str, ...]]
    remedy: ClassVar[str]
    """How to get credentials that work."""

    def __init__(self, _api_key_command: str | None, environment: Mapping[str, str]) -> None:
        """Ignores `api_key_command`, whose key is Anthropic's."""
        super().__init__()
        self.variables = cloud_variables(environment).get(self.name, {})
        self._base_url = self.variables.get(CLOUDS[self.name].base_url_variable)
        self._logins: WeakKeyDictionary[SdkClient, Login] = WeakKeyDictionary()
        self._connecting = asyncio.Lock()
        self._renew_at = math.inf
        self._failure: ProviderError | None = None

    @abstractmethod
    async def _signed_in(self) -> tuple[SdkClient, Login]:
        """Returns a new client and its credentials. Raises ProviderError."""

    def web_tools(self) -> Mapping[str, JsonObject]:
        return {name: WEB_TOOLS[name] for name in self.web_tool_names}

    async def _log_in(self) -> Login:
        return await log_in(self.name, self.variables, self.remedy)

    async def _connected(self) -> SdkClient:
        earlier = self._failure
        async with self._connecting:
            if self._failure and self._failure is not earlier:  # requests that waited together share one attempt
                raise self._failure
            if self._client is None or self._client.is_closed() or time.time() >= self._renew_at:
                try:
                    client, login = await self._signed_in()
                except ProviderError as error:
                    self._failure = error
                    raise
                except httpx2.InvalidURL:
                    variable = CLOUDS[self.name].base_url_variable
                    raise ProviderError("credentials", f"{variable} is not a valid URL. Correct it.") from None
                # The SDK has added the worker's ANTHROPIC_CUSTOM_HEADERS, which can hold a key for Anthropic.
                client._custom_headers = {}
                self._client, self._logins[client] = client, login
                self._renew_at = (time.time() + login.expires_at) / 2 if login.expires_at else math.inf
            return self._client

    def _can_renew(self) -> bool:
        return True

    def _secrets_of(self, client: SdkClient) -> Sequence[str]:
        return self._logins[client].secrets

    async def _post(self, client: SdkClient, request: Request) -> httpx2.Response:
        # These clients rewrite the body, so they need an object. `readable_json` mends text that cannot be encoded.
        body = json.loads(readable_json(body_of(request))) | {"model": cloud_id(self.name, request.model)}
        try:
            return await client.post("/v1/messages", body=body, cast_to=httpx2.Response, stream=True)
        except anthropic.AnthropicError:
            raise
        except Exception as error:  # from building or signing the request
            said = without_secrets(f"{type(error).__name__}: {error}", self._secrets_of(client))
            raise ProviderError("rejected", f"The request for {self.name} could not be made: {said}") from None

    async def _stream(self, client: SdkClient, request: Request, on_content: Callable[[], None]) -> Reply:
        try:
            return await super()._stream(client, request, on_content)
        except ProviderError as error:
            if error.kind == "credentials" or error.status == 403:
                error.args = (f"{error} {self.remedy}",)
            elif error.status == 404 or (error.kind == "rejected" and "model identifier" in str(error)):
                sent = cloud_id(self.name, request.model)
                error.args = (f"{error} If {self.name} has another id for {sent}, give that as the model.",)
            raise


def required(value: str | None, what: str, variable: str) -> str:
    """Returns a setting that becomes part of the endpoint's URL."""
    if not value:
        raise ProviderError("credentials", f"No {what} is set. Export {variable}.")
    if not re.fullmatch(r"[\w-]+([.:][\w-]+)*", value, re.A):
        raise ProviderError("credentials", f"The {what} is not a plain name. Correct {variable}.")
    return value
