"""Spans whose ids follow from a run's key, so that one worker can name a parent that another will export."""

import copy
import hashlib
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.trace import NonRecordingSpan, SpanContext, TraceFlags, Tracer


class DerivedIds(IdGenerator):
    def __init__(self, *name: object) -> None:
        self._digest = hashlib.sha256(repr(name).encode()).digest()

    def generate_trace_id(self) -> int:
        return int.from_bytes(self._digest[:16])

    def generate_span_id(self) -> int:
        return int.from_bytes(self._digest[16:24])


def with_ids(tracer: Tracer, ids: DerivedIds) -> Tracer:
    """Returns a copy of the tracer that uses these ids. OpenTelemetry has no way to give one span its id."""
    copied = copy.copy(_unwrapped(tracer))
    copied.id_generator = ids
    return copied  # type: ignore[no-any-return]


def root_context(tracer: Tracer, run_key: str, starter: Context) -> Context:
    """Returns the context of the run's root span, which is the same on every worker."""
    ids, parent = DerivedIds(run_key), trace.get_current_span(starter).get_span_context()
    trace_id = parent.trace_id if parent.is_valid else ids.generate_trace_id()
    sampler = getattr(_unwrapped(tracer), "sampler", None)
    is_sampled = sampler is None or sampler.should_sample(starter, trace_id, "invoke_workflow").decision.is_sampled()
    root = SpanContext(trace_id, ids.generate_span_id(), True, TraceFlags(int(is_sampled)), parent.trace_state)
    return trace.set_span_in_context(NonRecordingSpan(root), starter)


def _unwrapped(tracer: Any) -> Any:
    """Returns the SDK's tracer from inside the API's proxy or Temporal's replay-safe wrapper."""
    while inner := getattr(tracer, "_tracer", None):
        tracer = inner
    return tracer
