"""Makes each run one trace, under one root span.

This interceptor comes before Temporal's own, and makes it seem to them that the root span started the workflow.
It changes only headers, which replay ignores.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NoReturn

from opentelemetry.baggage.propagation import W3CBaggagePropagator
from opentelemetry.context import Context
from opentelemetry.propagators.composite import CompositePropagator
from opentelemetry.trace import StatusCode, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from temporalio import client, worker, workflow
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadConverter
from temporalio.exceptions import ApplicationError

from perdure.agent.spans import SPANS
from perdure.common.sdk_shims import set_workflow_header
from perdure.common.values import JsonObject
from perdure.model import names
from perdure.worker.telemetry.genai import GenAiSpans
from perdure.worker.telemetry.span_ids import DerivedIds, root_context, with_ids

_PARENT = "_tracer-data"
"""The header in which Temporal's SDKs send a trace's context."""
_ORIGIN = "perdure-trace"
"""The header that carries the run's start time, and its starter's context, over a rollover."""
_PROPAGATOR = CompositePropagator([TraceContextTextMapPropagator(), W3CBaggagePropagator()])


class RunTracing(client.Interceptor, worker.Interceptor):
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    def intercept_activity(self, next: worker.ActivityInboundInterceptor) -> worker.ActivityInboundInterceptor:
        return _Activity(next, self._tracer)

    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        return type("RunTracing", (_Workflow,), {"tracer": self._tracer})


class _Activity(worker.ActivityInboundInterceptor):
    def __init__(self, next: worker.ActivityInboundInterceptor, tracer: Tracer) -> None:
        super().__init__(next)
        self._tracer = tracer

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        SPANS.set(GenAiSpans(self._tracer, _context(_carrier(input.headers, _PARENT))))
        return await super().execute_activity(input)


class _Workflow(worker.WorkflowInboundInterceptor):
    tracer: Tracer
    _root: Payload | None = None

    def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
        info = outbound.info()
        if info.workflow_type != names.WORKFLOW:
            return super().init(outbound)
        self._origin = (info.continued_run_id and _carrier(info.headers, _ORIGIN)) or {
            **_carrier(info.headers, _PARENT),
            "started": str(int(info.workflow_start_time.timestamp() * 1e9)),
        }
        root: dict[str, str] = {}
        _PROPAGATOR.inject(root, root_context(self.tracer, info.first_execution_run_id, _context(self._origin)))
        self._root = _payload(root)
        set_workflow_header(info, _PARENT, self._root)
        return super().init(_Outbound(outbound, self._root, _payload(self._origin)))

    async def execute_workflow(self, input: worker.ExecuteWorkflowInput) -> Any:
        if self._root is None:
            return await super().execute_workflow(input)
        input.headers = {**input.headers, _PARENT: self._root}
        try:
            summary = await super().execute_workflow(input)
        except ApplicationError as error:
            refused = {"status": "failed", "error": {"code": "refused"}}
            self._export_root(error.details[0] if error.type == names.RUN_FAILED else refused)
            raise
        except asyncio.CancelledError:
            if workflow.cancellation_reason() is not None:
                self._export_root({"status": "stopped"})
            raise
        self._export_root(summary)
        return summary

    async def handle_query(self, input: worker.HandleQueryInput) -> Any:
        if self._root is not None:  # a query that brings no trace would begin one of its own
            input.headers = {_PARENT: self._root, **input.headers}
        return await super().handle_query(input)

    def _export_root(self, summary: JsonObject) -> None:
        """No worker need live as long as the run, so the root span is made only when the run ends."""
        if workflow.unsafe.is_replaying():
            return
        info, name = workflow.info(), summary.get("name")
        attributes = {
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.agent.name": name,
            "perdure.run.id": info.workflow_id,
            "perdure.run.status": summary["status"],
            "perdure.run.resumed_from": summary.get("resumed_from"),
            "perdure.cost_usd": summary.get("usage", {}).get("cost_usd"),
        }
        span = with_ids(self.tracer, DerivedIds(info.first_execution_run_id)).start_span(
            f"invoke_workflow {name}" if name else "invoke_workflow",
            _context(self._origin),
            attributes={key: value for key, value in attributes.items() if value is not None},
            start_time=int(self._origin["started"]),
        )
        if summary["status"] == "failed":
            span.set_attribute("error.type", (summary.get("error") or {}).get("code", "_OTHER"))
            span.set_status(StatusCode.ERROR)
        span.end(workflow.time_ns())


class _Outbound(worker.WorkflowOutboundInterceptor):
    """Passes the trace on, unless one of Temporal's interceptors has already done so."""

    def __init__(self, next: worker.WorkflowOutboundInterceptor, root: Payload, origin: Payload) -> None:
        super().__init__(next)
        self._root, self._origin = root, origin

    def start_activity(self, input: worker.StartActivityInput) -> workflow.ActivityHandle[Any]:
        input.headers = {_PARENT: self._root, **input.headers}
        return super().start_activity(input)

    def continue_as_new(self, input: worker.ContinueAsNewInput) -> NoReturn:
        input.headers = {**input.headers, _ORIGIN: self._origin}
        super().continue_as_new(input)


def _carrier(headers: Mapping[str, Payload], name: str) -> dict[str, str]:
    with suppress(Exception):  # a header that is missing or cannot be read must not hold up the run
        found = PayloadConverter.default.from_payload(headers[name])
        return {key: value for key, value in found.items() if isinstance(value, str)}
    return {}


def _payload(carrier: Mapping[str, str]) -> Payload:
    return PayloadConverter.default.to_payload(carrier)


def _context(carrier: Mapping[str, str]) -> Context:
    return _PROPAGATOR.extract(carrier, Context())
