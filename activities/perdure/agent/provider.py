"""The interface between the turn loop and a model provider."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from perdure.agent.encoded_messages import EncodedMessages
from perdure.common.values import JsonObject
from perdure.model.calls import Usage

ErrorKind = Literal["outage", "rejected", "too_long", "credentials"]
REQUEST_OVERHEAD_TOKENS = 1000
"""The tokens that the API adds to a request, such as its own instructions about tools."""
_BUSY = (408, 409, 429, 503, 529)


@dataclass(frozen=True)
class Request:
    model: str
    effort: str | None
    system: str
    tools: list[JsonObject]
    messages: list[JsonObject]
    max_tokens: int
    stall_seconds: float
    needed_tokens: int = 0
    """The lowest value to which a spending limit may reduce `max_tokens`."""
    cache: Literal["minutes", "hour", "read", "none"] = "minutes"
    """How long to keep the request in the prompt cache. "read" uses what is there, and adds nothing."""
    encoded: EncodedMessages = field(default_factory=EncodedMessages, compare=False, repr=False)
    """It is shared by the requests of one conversation."""


@dataclass(frozen=True)
class Reply:
    content: list[JsonObject]
    """The reply's blocks. A tool call's input is None if the model did not send a JSON object."""
    stop_reason: str
    usage: Usage
    stop_detail: str | None = None
    request_id: str | None = None


class ProviderError(Exception):
    def __init__(
        self,
        kind: ErrorKind,
        message: str,
        *,
        status: int | None = None,
        retry_after: float = 0.0,
        may_be_billed: bool = False,
        was_sent: bool = True,
        is_stall: bool = False,
        request_id: str | None = None,
    ) -> None:
        super().__init__(message)
        self.kind, self.status, self.retry_after, self.may_be_billed = kind, status, retry_after, may_be_billed
        self.was_sent, self.is_stall, self.request_id = was_sent, is_stall, request_id

    @property
    def is_server_error(self) -> bool:
        """Whether a server failed to handle the request, and was not merely busy or cut off."""
        return self.kind == "outage" and self.status not in (None, *_BUSY)

    @property
    def in_full(self) -> str:
        return f"{self} (request {self.request_id})" if self.request_id else str(self)


@dataclass(frozen=True)
class Model:
    id: str
    efforts: tuple[str, ...]


class ModelSession(Protocol):
    """One agent's connection to its model. Exiting it, even by cancellation, ends any request in flight."""

    async def complete(self, request: Request, on_content: Callable[[], None]) -> Reply:
        """Returns the model's next reply, and calls `on_content` as its content arrives. Raises ProviderError."""


class Provider(Protocol):
    """A source of models, built from the configured `api_key_command` (or None) and the caller's environment."""

    def web_tools(self) -> Mapping[str, JsonObject]:
        """Returns the `Request.tools` entries for WebSearch and WebFetch, if the provider runs them itself."""

    def open(self, folder: Path) -> AbstractAsyncContextManager[ModelSession]:
        """Opens a session. `folder` is private to the agent, survives a crash or a resume, and may not exist yet."""

    async def models(self) -> Sequence[Model]:
        """Returns the known models, with the default first. It needs no key and no network."""
