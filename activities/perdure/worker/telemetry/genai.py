"""The spans of calls, requests and tools, in OpenTelemetry's conventions for generative AI."""

import asyncio
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, Tracer

from perdure.agent.provider import ProviderError, Request
from perdure.agent.spans import Spans
from perdure.common.text import well_formed
from perdure.common.values import Json, JsonObject, readable_json
from perdure.model.calls import AgentTask, Call, Outcome, Usage
from perdure.model.entries import ModelOutput, ToolResult
from perdure.store.calls import Acquired
from perdure.worker.telemetry.messages import as_message, text_part
from perdure.worker.telemetry.span_ids import DerivedIds, root_context, with_ids

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_PROVIDER_NAMES = {
    "bedrock": "aws.bedrock",
    "vertex": "gcp.vertex_ai",
    "foundry": "azure.ai.inference",
    "claude-code": "anthropic",
    "codex": "openai",
}


class GenAiSpans(Spans):
    def __init__(self, tracer: Tracer, attempt: Context) -> None:
        """`attempt` is the context that came with the activity attempt."""
        self._tracer, self._attempt = tracer, attempt
        self._captures = os.environ.get(_CAPTURE, "").lower() in ("true", "span_only", "span_and_event")

    @contextmanager
    def call(self, call: Call | None, acquired: Acquired) -> Iterator[Callable[[Outcome], None]]:
        """Spans one holding of the call's lease. That can outlast the attempt, so the attempt is only linked."""
        if call is None:
            yield lambda _outcome: None
            return
        task, epoch = call.task, acquired.lease.epoch
        name, attributes = f"perdure.{task.kind}", {"perdure.call.number": call.id.number, "perdure.phase": call.phase}
        if isinstance(task, AgentTask):
            name = f"invoke_agent {task.agent_type}"
            attributes |= _operation("invoke_agent", task.provider, task.model) | {"gen_ai.agent.name": task.agent_type}
        root = root_context(self._tracer, call.id.run_key, self._attempt)

        def start(epoch: int, **more: Any) -> Span:
            tracer = with_ids(self._tracer, DerivedIds(call.id.run_key, call.id.number, epoch))
            return tracer.start_span(well_formed(name), root, attributes=_given(attributes), **more)

        if until := acquired.abandoned_at:  # its worker exported the children of this span, but never the span
            began = min(until, acquired.transcript[0].at) if acquired.transcript else until
            _fail(lost := start(epoch - 1, start_time=int(began * 1e9)), "worker_lost")
            lost.end(int(until * 1e9))

        def finish(outcome: Outcome) -> None:
            span.set_attributes({"perdure.call.status": outcome.status, "perdure.cost_usd": outcome.usage.cost_usd})
            if outcome.failure:
                _fail(span, outcome.failure.code)

        attempt = trace.get_current_span().get_span_context()
        with _current(start(epoch, links=[Link(attempt)] if attempt.is_valid else [])) as span:
            if self._captures:  # a label is by default the start of the prompt
                span.set_attribute("perdure.call.label", well_formed(call.label))
            yield finish

    @contextmanager
    def request(self, provider: str, request: Request, purpose: str) -> Iterator[Callable[[ModelOutput], None]]:
        def finish(reply: ModelOutput) -> None:
            ending = {"gen_ai.response.finish_reasons": [reply.stop_reason], "perdure.request.id": reply.request_id}
            span.set_attributes(_given(_usage(reply.usage) | ending))
            if self._captures:
                message = as_message({"role": "assistant", "content": reply.content})
                _capture(span, "gen_ai.output.messages", [message | {"finish_reason": reply.stop_reason}])

        attributes = _operation("chat", provider, request.model)
        attributes |= {"gen_ai.request.max_tokens": request.max_tokens, "perdure.request.purpose": purpose}
        with self._span(f"chat {request.model}", SpanKind.CLIENT, attributes) as span:
            if self._captures:
                _capture(span, "gen_ai.system_instructions", [text_part(request.system)])
                _capture(span, "gen_ai.input.messages", [as_message(each) for each in request.messages])
            yield finish

    @contextmanager
    def tool(self, use: JsonObject) -> Iterator[Callable[[ToolResult], None]]:
        def finish(result: ToolResult) -> None:
            if result.is_error:
                _fail(span, "tool_error")
            if self._captures:
                _capture(
                    span, "gen_ai.tool.call.result", as_message({"role": "tool", "content": result.content})["parts"]
                )

        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": use["name"],
            "gen_ai.tool.call.id": use["id"],
            "gen_ai.tool.type": "function",
        }
        with self._span(f"execute_tool {use['name']}", SpanKind.INTERNAL, attributes) as span:
            if self._captures:
                _capture(span, "gen_ai.tool.call.arguments", use["input"])
            yield finish

    @contextmanager
    def _span(self, name: str, kind: SpanKind, attributes: JsonObject) -> Iterator[Span]:
        with _current(self._tracer.start_span(well_formed(name), kind=kind, attributes=_given(attributes))) as span:
            yield span


@contextmanager
def _current(span: Span) -> Iterator[Span]:
    """An error's message can quote a prompt or a file, so only its type is recorded."""
    with trace.use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
        try:
            yield span
        except ProviderError as error:
            _fail(span, str(error.status or error.kind))
            raise
        except (Exception, asyncio.CancelledError) as error:
            _fail(span, type(error).__name__)
            raise


def _fail(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def _operation(name: str, provider: str, model: str) -> JsonObject:
    return {
        "gen_ai.operation.name": name,
        "gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider),
        "gen_ai.request.model": model,
    }


def _usage(usage: Usage) -> JsonObject:
    return {
        "gen_ai.usage.input_tokens": usage.total_tokens - usage.output_tokens,  # here it includes the cached ones
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens or None,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens or None,
        "perdure.cost_usd": usage.cost_usd,
    }


def _given(attributes: Mapping[str, Any]) -> JsonObject:
    """Half of a surrogate pair in one attribute would cost the exporter its whole batch."""
    given = {key: value for key, value in attributes.items() if value is not None}
    return {key: well_formed(value) if isinstance(value, str) else value for key, value in given.items()}


def _capture(span: Span, name: str, content: Json) -> None:
    span.set_attribute(name, well_formed(readable_json(content)))
