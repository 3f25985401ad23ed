"""What the turn loop needs of a model provider."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from perdure.common.values import JsonObject
from perdure.model.calls import Usage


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
    """Under a ceiling, `max_tokens` is not cut below this."""


@dataclass(frozen=True)
class Reply:
    content: list[JsonObject]
    """A tool call whose input is not a JSON object has None there."""
    stop_reason: str
    usage: Usage
    stop_detail: str | None = None


class ProviderError(Exception):
    def __init__(
        self,
        kind: Literal["outage", "rejected", "too_long", "credentials"],
        message: str,
        *,
        retry_after: float = 0.0,
        may_be_billed: bool = False,
    ) -> None:
        super().__init__(message)
        self.kind, self.retry_after, self.may_be_billed = kind, retry_after, may_be_billed


@dataclass(frozen=True)
class Model:
    id: str
    efforts: tuple[str, ...]


class ModelSession(Protocol):
    """One agent's connection to its model. Leaving it, also by cancellation, ends whatever it has in flight."""

    async def complete(self, request: Request, on_content: Callable[[], None]) -> Reply:
        """The model's next reply. Calls `on_content` when the model has begun to answer. Raises ProviderError."""


class Provider(Protocol):
    """It is built from the configured `api_key_command`, or None, and the environment variables of the run's caller."""

    def web_tools(self) -> Mapping[str, JsonObject]:
        """WebSearch and WebFetch, as far as it runs them itself: what stands for each in `Request.tools`."""

    def open(self, folder: Path) -> AbstractAsyncContextManager[ModelSession]:
        """`folder` may not exist yet. It is this agent's alone, and outlasts a crash or a resume."""

    async def models(self) -> Sequence[Model]:
        """Those that it knows of, with its default first. It needs no key and no network."""
