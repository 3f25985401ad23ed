"""Traces, metrics, health and heartbeats, on a Temporal that is not the local one."""

import asyncio
import json
import os
import re
import signal
import socket
import threading
import time
import urllib.error
import urllib.request
from contextlib import closing
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from types import SimpleNamespace

import pytest
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
from temporalio import activity, workflow
from temporalio.client import Client, WorkflowFailureError
from temporalio.contrib.opentelemetry import OpenTelemetryPlugin, TracingInterceptor, create_tracer_provider
from temporalio.runtime import MetricBuffer, Runtime, TelemetryConfig
from temporalio.worker import Worker

from perdure.model.calls import Usage
from perdure.worker import PerdurePlugin
from perdure.worker.telemetry.metrics import Metrics
from perdure.worker.telemetry.span_ids import root_context
from support.lab import Lab, free_port, script, until
from support.model import echo, fail, say, use
from support.postgres import PASSWORD


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(Lab(tmp_path_factory.mktemp("server"))) as other:
        yield SimpleNamespace(address=other.bare_server(), pid=other.pid("server"))


@pytest.fixture
def lab(own_lab, server):
    own_lab.env["TEMPORAL_ADDRESS"] = os.environ["TEMPORAL_ADDRESS"] = server.address
    own_lab.workers = []
    yield own_lab
    for worker in own_lab.workers:
        worker.kill()
        worker.wait()


def add_worker(lab, *flags, **env):
    log = lab.root / f"worker-{len(lab.workers)}.log"
    lab.workers.append(worker := lab.spawn("worker", *flags, env=env, stderr=log.open("w")))
    until(lambda: "worker.started" in log.read_text() or worker.poll() is not None)
    assert worker.poll() is None, log.read_text()
    return worker


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector():
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as made:
        made.bodies = []
        threading.Thread(target=made.serve_forever, daemon=True).start()
        yield made
        made.shutdown()


def spans_at(collector, prefix=""):
    resources = [
        each for body in collector.bodies for each in ExportTraceServiceRequest.FromString(body).resource_spans
    ]
    spans = [span for each in resources for scope in each.scope_spans for span in scope.spans]
    return [span for span in spans if span.name.startswith(prefix)]


def attribute(span, name):
    values = (getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes if each.key == name)
    return next(values, None)


def metric(address, name, label=""):
    text = urllib.request.urlopen(f"http://{address}/metrics").read().decode()
    return sum(float(value) for labels, value in re.findall(rf"^{name}{{(.*)}} (.*)$", text, re.M) if label in labels)


@pytest.mark.ci_only
def test_a_run_is_one_trace_through_a_crash_and_rollovers_and_the_metrics_match_its_bill(lab, collector):
    def answer(request):
        if request.prompt != "private prompt":
            return fail(529) if next(failures, False) else say("private reply")
        if not request.turn:
            return use("Bash", command="echo private output")
        lab.model.release.wait(200)
        return echo(request)

    lab.model.answer, failures, address = answer, iter([True]), f"127.0.0.1:{free_port()}"
    lab.home.config_file.write_text("history_events = 50\n")
    otel = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}", "OTEL_BSP_SCHEDULE_DELAY": "50"}
    first = add_worker(lab, "--traces", **otel)
    until(lab.has_outside_worker)
    body = """await agent('private prompt')
        for (let n = 0; n < 12; n++) await agent(`private ${n}`)
        await perdure.ask('Go on?')"""
    run_id = lab.start(body)
    until(lambda: len(lab.model.requests) == 2 and spans_at(collector, "execute_tool"))
    first.kill()
    first.wait()
    lab.model.release.set()
    add_worker(lab, "--traces", "--metrics", address, **otel)
    until(lambda: metric(address, "perdure_runs_open", 'status="waiting"') == 1)
    lab.call(run_id, "answer", value="yes")
    [root] = until(lambda: spans_at(collector, "invoke_workflow test"))
    summary, spans = lab.wait(run_id), spans_at(collector)

    assert (root.parent_span_id, attribute(root, "perdure.run.status")) == (b"", "completed")
    assert [span.name for span in spans if span.trace_id != root.trace_id] == []
    assert len(spans_at(collector, "RunWorkflow:PerdureRun")) > 1, "it rolled over"
    assert spans_at(collector, "RunActivity:perdure.agent")
    assert root.start_time_unix_nano <= min(span.start_time_unix_nano for span in spans)
    agents, chats = spans_at(collector, "invoke_agent general-purpose"), spans_at(collector, "chat ")
    [tool] = spans_at(collector, "execute_tool Bash")
    assert {span.parent_span_id for span in agents} == {root.span_id}
    assert {span.parent_span_id for span in (*chats, tool)} == {span.span_id for span in agents}
    assert [attribute(span, "error.type") for span in agents] == ["worker_lost", *[None] * 13]
    assert [attribute(span, "error.type") for span in chats if span.status.code] == ["529"]
    usage = summary.usage
    tokens = [sum(attribute(span, f"gen_ai.usage.{way}_tokens") or 0 for span in chats) for way in ("input", "output")]
    assert tokens == [usage.total_tokens - usage.output_tokens, usage.output_tokens]
    assert not any(b"private" in body for body in collector.bodies)

    before = chats[0]  # which the first worker counted
    counted = [metric(address, f"perdure_{name}") for name in ("requests", "retries", "lost_requests")]
    assert counted == [usage.requests - 1, 1, 1]
    output = usage.output_tokens - attribute(before, "gen_ai.usage.output_tokens")
    assert metric(address, "perdure_tokens", 'kind="output"') == output
    cost = metric(address, "perdure_cost_nanodollars", attribute(before, "gen_ai.request.model")) / 1e9
    assert cost == pytest.approx(usage.cost_usd - attribute(before, "perdure.cost_usd"))
    assert metric(address, "perdure_runs_ended") == metric(address, "perdure_runs_ended", 'status="completed"') == 1
    until(lambda: metric(address, "perdure_runs_open") == 0)

    async def query():
        await (await Client.connect(lab.env["TEMPORAL_ADDRESS"])).get_workflow_handle(run_id).query("status")

    queries = len(spans_at(collector, "HandleQuery"))
    asyncio.run(query())
    until(lambda: len(spans_at(collector, "HandleQuery")) > queries)
    assert spans_at(collector, "invoke_workflow") == [root], "a replay exports no second root"


@pytest.mark.parametrize("way", ["interceptor", "plugin", "provider"])
def test_a_users_worker_joins_the_starters_trace_with_its_own_provider_and_runtime(lab, server, monkeypatch, way):
    provider = create_tracer_provider() if way == "plugin" else TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    tracer, buffer = provider.get_tracer("theirs"), MetricBuffer(100_000)
    if way != "interceptor":
        monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # the public setter works once in a process
    theirs = {
        "interceptor": {"interceptors": [TracingInterceptor(tracer)]},
        "plugin": {"plugins": [OpenTelemetryPlugin()]},
    }
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    lab.home.config_file.write_text("history_events = 50\n")
    lab.model.answer = lambda request: say("the reply") if request.turn else use("Read", file_path="missing")
    body = "for (let n = 0; n < 10; n++) await agent('the prompt'); throw new Error('no')"

    async def run():
        runtime = Runtime(telemetry=TelemetryConfig(metrics=buffer))
        client = await Client.connect(server.address, runtime=runtime, **theirs.get(way, {}))
        starter = await Client.connect(server.address, interceptors=[TracingInterceptor(tracer)])
        request = {"script": script(body), "workspace": str(lab.workspace.path)}
        async with Worker(client, task_queue=way, plugins=[PerdurePlugin()]):
            with pytest.raises(WorkflowFailureError):
                await starter.execute_workflow("PerdureRun", request, id=way, task_queue=way)
        assert (
            (await client.get_workflow_handle(way).fetch_history())
            .events[0]
            .workflow_execution_started_event_attributes.continued_execution_run_id
        )

    asyncio.run(run())
    spans = {span.name.split()[0]: span for span in exporter.get_finished_spans()}
    start, root, chat = spans["StartWorkflow:PerdureRun"], spans["invoke_workflow"], spans["chat"]
    assert {span.context.trace_id for span in exporter.get_finished_spans()} == {start.context.trace_id}
    for child, parent in pairwise([chat, spans["invoke_agent"], root, start]):
        assert child.parent.span_id == parent.context.span_id
    assert (root.status.is_ok, root.attributes["perdure.run.status"]) == (False, "failed")
    assert spans["execute_tool"].attributes["error.type"] == "tool_error"
    assert json.loads(spans["execute_tool"].attributes["gen_ai.tool.call.arguments"]) == {"file_path": "missing"}
    sent, [reply] = (json.loads(chat.attributes[f"gen_ai.{each}.messages"]) for each in ("input", "output"))
    assert [message["parts"][-1]["type"] for message in sent] == ["text", "tool_call", "tool_call_response"]
    assert reply["parts"][-1] == {"type": "text", "content": "the reply"}
    assert sum(each.value for each in buffer.retrieve_updates() if each.metric.name == "perdure_requests") == 20


def test_a_sampler_keeps_or_drops_a_whole_run():
    tracer = TracerProvider(ParentBasedTraceIdRatio(0.5)).get_tracer("test")

    def kept():
        return [tracer.start_span("call", root_context(tracer, str(n), Context())).is_recording() for n in range(100)]

    assert kept() == kept()
    assert 30 < sum(kept()) < 70


def test_scripts_cannot_add_labels_without_end():
    runtime = Runtime(telemetry=TelemetryConfig(metrics=(buffer := MetricBuffer(10_000))))
    metrics = Metrics(runtime.metric_meter)
    for n in range(80):
        metrics.spent(f"model-{n}", Usage(requests=1))
    models = [each.attributes["model"] for each in buffer.retrieve_updates() if each.metric.name == "perdure_requests"]
    assert models == [*(f"model-{n}" for n in range(50)), *["other"] * 30]


@pytest.mark.ci_only
def test_health_names_what_is_down_and_recovers(lab, server, postgres):
    def failing():
        try:
            reply = urllib.request.urlopen(f"http://{address}/health", timeout=30)
        except urllib.error.HTTPError as error:
            reply = error
        text = reply.read().decode()
        assert PASSWORD not in text
        return reply.status, [name for name, state in json.loads(text).items() if state != "ok"]

    lab.env["PERDURE_STORE"] = os.environ["PERDURE_STORE"] = postgres.new_database()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = lab.cli("worker", "--health", f"127.0.0.1:{taken.getsockname()[1]}")
    assert ("Give a free IP:PORT" in refused.stderr, "Traceback" in refused.stderr) == (True, False)
    worker = add_worker(lab, "--health", address := f"127.0.0.1:{free_port()}", PERDURE_DRAIN="60s")
    until(lambda: failing() == (200, []))
    postgres.crash()
    try:
        assert failing() == (503, ["store"])
    finally:
        postgres.start()
    until(lambda: failing() == (200, []))
    os.kill(server.pid, signal.SIGSTOP)
    try:
        assert failing() == (503, ["temporal"])
    finally:
        os.kill(server.pid, signal.SIGCONT)
    until(lambda: failing() == (200, []))

    lab.model.answer = lab.model.hold
    until(lab.has_outside_worker)
    lab.start("await agent('a')")
    until(lambda: lab.model.requests)
    worker.terminate()
    until(lambda: failing() == (503, ["worker"]))


@workflow.defn(sandboxed=False)
class Theirs:
    @workflow.run
    async def run(self):
        await workflow.execute_activity("beat", start_to_close_timeout=timedelta(hours=1))


@activity.defn
async def beat():
    while True:
        activity.heartbeat()
        await asyncio.sleep(0.1)


@pytest.mark.ci_only
def test_a_call_sends_few_heartbeats_and_stop_does_not_need_them(lab, server):
    lab.model.answer = lab.model.hold

    async def note_heartbeats(handle, seen):
        for pending in (await handle.describe()).raw_description.pending_activities:
            if pending.activity_type.name in ("perdure.agent", "beat") and pending.HasField("last_heartbeat_time"):
                seen.add(pending.last_heartbeat_time.ToMilliseconds() / 1000)

    async def run():
        client, of_call, of_theirs = await Client.connect(server.address), set(), set()
        request = {"script": script("await agent('a')"), "workspace": str(lab.workspace.path)}
        async with Worker(client, task_queue="beats", workflows=[Theirs], activities=[beat], plugins=[PerdurePlugin()]):
            ours = await client.start_workflow("PerdureRun", request, id="ours", task_queue="beats")
            theirs = await client.start_workflow("Theirs", id="theirs", task_queue="beats")
            deadline = time.monotonic() + 120
            while len(of_call) < 3 or len(of_theirs) < 2:
                assert time.monotonic() < deadline
                await asyncio.gather(note_heartbeats(ours, of_call), note_heartbeats(theirs, of_theirs))
                await asyncio.sleep(0.25)
            await asyncio.to_thread(lab.call, "ours", "stop")
            assert not lab.model.requests[0].is_open()
            return sorted(of_call), sorted(of_theirs), (await ours.fetch_history()).events

    of_call, of_theirs, history = asyncio.run(run())
    # These are lower bounds, which a slow machine cannot break. The SDK's default throttle is 30 s.
    assert min(later - earlier for earlier, later in pairwise(of_call)) > 7
    assert of_theirs[1] - of_theirs[0] > 25
    scheduled = {each.event_id: each.activity_task_scheduled_event_attributes.activity_type.name for each in history}
    completed = [scheduled.get(each.activity_task_completed_event_attributes.scheduled_event_id) for each in history]
    assert "perdure.revoke" in completed
    assert not any(each.HasField("activity_task_canceled_event_attributes") for each in history), "a heartbeat told it"
