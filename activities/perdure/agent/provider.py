"""What the turn loop needs of a model provider."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

from perdure.common.values import JsonObject
from perdure.run.calls import Usage
from perdure.run.options import Effort


@dataclass(frozen=True)
class Request:
    model: str
    effort: Effort | None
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


class Provider(Protocol):
    async def complete(self, request: Request, on_content: Callable[[], None]) -> Reply:
        """Calls `on_content` when the model has begun to answer. Raises ProviderError."""
