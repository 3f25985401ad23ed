"""Calls Claude on Amazon Bedrock."""

import asyncio
import base64
import json
from collections.abc import Callable

import anthropic
import httpx2
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.eventstream import EventStreamBuffer, EventStreamMessage, ParserError

from perdure.agent.providers.anthropic.messages_api import SdkClient
from perdure.agent.providers.clouds.login import Login
from perdure.agent.providers.clouds.provider import CloudProvider, required
from perdure.agent.providers.stream import ReplyBuilder
from perdure.common.values import JsonObject


class _Client(anthropic.AsyncAnthropicBedrock):
    """Signs with the given keys alone. The SDK's signing reads the worker's AWS_PROFILE, and caches keys for good."""

    keys: Credentials | None = None

    async def _prepare_request(self, request: httpx2.Request) -> None:
        if self.keys is None:
            return await super()._prepare_request(request)
        headers = {name: request.headers[name] for name in ("host", "content-type")}  # a proxy may change the others
        signed = AWSRequest(request.method, str(request.url), headers, request.read())
        await asyncio.to_thread(SigV4Auth(self.keys, "bedrock", self.aws_region).add_auth, signed)
        return request.headers.update(dict(signed.headers))


class BedrockProvider(CloudProvider):
    name = "bedrock"
    web_tool_names = ()
    remedy = (
        "Run `aws sso login`, or export AWS_PROFILE, AWS_BEARER_TOKEN_BEDROCK or AWS access keys that may use Bedrock."
    )

    async def _signed_in(self) -> tuple[SdkClient, Login]:
        login = await self._log_in()
        region = required(login.region, "AWS region", "AWS_REGION")
        url = self._base_url or f"https://bedrock-runtime.{region}.amazonaws.com"
        # Without an `api_key` the client would take the worker's bearer token.
        client = _Client(
            api_key=login.token or "", aws_region=region, base_url=url, **self.connections.client_options()
        )
        client.keys = Credentials(login.key_id, login.key, login.token) if login.key else None
        return client, login

    async def _read(
        self, response: httpx2.Response, builder: ReplyBuilder, on_event: Callable[[JsonObject], None]
    ) -> None:
        if "amazon.eventstream" not in response.headers.get("content-type", ""):
            return await super()._read(response, builder, on_event)
        frames = EventStreamBuffer()
        try:
            async for data in response.aiter_bytes():
                frames.add_data(data)
                for frame in frames:
                    on_event(_event_in(frame))
        except ParserError:
            raise ValueError("A frame is damaged.") from None
        return None


def _event_in(frame: EventStreamMessage) -> JsonObject:
    """Returns the event of the Messages API that a frame of Amazon's stream stands for."""
    headers, payload = frame.headers, json.loads(frame.payload or "{}")
    if headers.get(":message-type") != "event":
        name = headers.get(":exception-type") or headers.get(":error-code")
        said = payload.get("message") or payload.get("Message") or headers.get(":error-message", "")
        return {"type": "error", "error": {"type": name, "message": said}}
    return json.loads(base64.b64decode(payload["bytes"])) if "bytes" in payload else {"type": "ping"}
