"""Prometheus metrics and OpenTelemetry traces, both from the Temporal SDK."""

import os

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
