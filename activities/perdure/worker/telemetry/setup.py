"""Sets up `--metrics` and `--traces`, and finds the tracer of a user's own worker."""

import os
import sys
from collections.abc import Iterable

from temporalio.client import Interceptor
from temporalio.runtime import PrometheusConfig, Runtime, TelemetryConfig

from perdure.common.errors import Refused


def metrics_runtime(address: str) -> Runtime:
    try:
        return Runtime(telemetry=TelemetryConfig(metrics=PrometheusConfig(bind_address=address)))
    except ValueError as error:
        raise Refused(f"--metrics {address} cannot be served: {error}. Give a free IP:PORT.") from None


def tracing() -> Interceptor:
    """Returns an interceptor that exports traces over OTLP and HTTP, as the standard OTEL_* variables configure."""
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        from temporalio.contrib.opentelemetry import TracingInterceptor
    except ImportError:
        raise Refused("--traces needs OpenTelemetry. Install perdure with the extra [otel].") from None
    os.environ.setdefault("OTEL_SERVICE_NAME", "perdure")
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return TracingInterceptor(provider.get_tracer("perdure"), always_create_workflow_spans=True)


def run_tracing(interceptors: Iterable[object]) -> Interceptor | None:
    """Returns the interceptor that traces runs, if one of these has a tracer or the process has a tracer provider."""
    if "opentelemetry.sdk.trace" not in sys.modules:
        return None
    from opentelemetry import trace
    from temporalio.contrib.opentelemetry import TracingInterceptor

    from perdure.worker.telemetry.run_tracing import RunTracing

    if tracers := [each.tracer for each in interceptors if isinstance(each, TracingInterceptor)]:
        return RunTracing(tracers[0])
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return None
    return RunTracing(trace.get_tracer("perdure"))
