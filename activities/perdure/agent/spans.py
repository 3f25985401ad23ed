"""The points at which calls are traced. Unless the worker traces, they do nothing, and OpenTelemetry is not loaded."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import TypeVar

from perdure.agent.provider import Request
from perdure.common.values import JsonObject
from perdure.model.calls import Call, Outcome
from perdure.model.entries import ModelOutput, ToolResult
from perdure.store.calls import Acquired

T = TypeVar("T")
OpenSpan = AbstractContextManager[Callable[[T], None]]
"""Gives a function that takes the result of the work."""

_NO_SPAN: OpenSpan[object] = nullcontext(lambda _result: None)


class Spans:
    def call(self, call: Call | None, acquired: Acquired) -> OpenSpan[Outcome]:
        return _NO_SPAN

    def request(self, provider: str, request: Request, purpose: str) -> OpenSpan[ModelOutput]:
        return _NO_SPAN

    def tool(self, use: JsonObject) -> OpenSpan[ToolResult]:
        return _NO_SPAN


_UNTRACED = Spans()
SPANS = ContextVar("perdure_spans", default=_UNTRACED)
"""Set for each activity attempt. A call's task inherits it from the attempt that started the task."""
