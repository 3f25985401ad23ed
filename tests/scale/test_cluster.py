"""Several `perdure worker` processes on one Temporal and one PostgreSQL."""

import os
import signal
import threading
import urllib.request
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psycopg
import pytest

from support.crowd import Crowd
from support.lab import Lab, free_port, script, until
from support.model import say, use
from support.postgres import PASSWORD


@pytest.fixture(scope="module")
def temporal_address(tmp_path_factory):
    with closing(Lab(tmp_path_factory.mktemp("server"))) as other:
        yield other.bare_server()


@pytest.fixture
def cluster(own_lab, temporal_address, postgres):
    own_lab.env |= {"TEMPORAL_ADDRESS": temporal_address, "PERDURE_STORE": postgres.new_database()}
    os.environ.update(own_lab.env)
    own_lab.workers = []
    yield own_lab
    for worker in own_lab.workers:
        worker.kill()
        worker.wait()


def add_workers(lab, count, *flags, **env):
    logs = [lab.root / f"worker-{len(lab.workers) + n}.log" for n in range(count)]
    lab.workers += [lab.spawn("worker", *flags, env=env, stderr=log.open("w")) for log in logs]
    until(lambda: all("worker.started" in log.read_text() for log in logs))
    until(lab.has_outside_worker)
    return lab.workers[-count:]


def two_turns(lab):
    def answer(request):
        if not request.turn:
            return use("Bash", command=f"echo once >> {request.prompt}")
        lab.model.release.wait(200)
        return say(request.prompt)

    return answer


def holders(lab):
    with psycopg.connect(lab.env["PERDURE_STORE"]) as store:
        rows = store.execute("SELECT owner FROM calls WHERE owner IS NOT NULL").fetchall()
    return [int(owner.partition("@")[0]) for (owner,) in rows]


@pytest.mark.ci_only
def test_three_workers_share_a_run_and_outlive_one_of_them_and_a_crash_of_the_store(cluster, postgres):
    lab, names = cluster, [f"f{n}" for n in range(24)]
    workers = {worker.pid: worker for worker in add_workers(lab, 3)}
    lab.model.answer = two_turns(lab)
    run_id = lab.start("return await parallel(args.map(name => () => agent(name)))", args=names, concurrency=24)
    until(lambda: len(lab.model.requests) == 48)
    held = holders(lab)
    assert len(set(held)) > 1
    workers[held[0]].kill()
    until(lambda: len(lab.model.requests) == 48 + held.count(held[0]))
    postgres.crash()
    lab.model.release.set()
    down = lab.cli("status", run_id)
    postgres.start()

    assert (down.returncode, PASSWORD in down.stderr) == (6, False)
    assert lab.wait(run_id).result == names
    assert ([lab.workspace.read(name) for name in names], sorted(lab.model.prompts)) == (["once\n"] * 24, sorted(names))
    assert len(lab.model.requests) == 48 + held.count(held[0])
    assert lab.resume(lab.status(run_id)).calls.reused == 24


@pytest.mark.ci_only
def test_sigterm_lets_the_turn_in_flight_finish_and_hands_the_call_on(cluster):
    lab = cluster
    [first] = add_workers(lab, 1, PERDURE_DRAIN="60s")
    lab.model.answer = lambda request: (
        say("done") if request.turn else lab.model.release.wait(200) and use("Bash", command="echo once >> log")
    )
    run_id = lab.start("return await agent('a')")
    until(lambda: lab.model.requests)
    first.send_signal(signal.SIGTERM)
    until(lambda: "worker.draining" in (lab.root / "worker-0.log").read_text())
    lab.model.release.set()
    assert (first.wait(30), len(lab.model.requests), holders(lab)) == (0, 1, [])
    add_workers(lab, 1)
    summary = lab.wait(run_id)
    assert (summary.result, summary.usage.requests, summary.usage.lost_requests, lab.workspace.read("log")) == (
        "done",
        2,
        0,
        "once\n",
    )


@pytest.mark.ci_only
def test_a_worker_keeps_to_its_ceiling_also_for_a_run_that_another_admitted(cluster):
    lab = cluster
    [generous] = add_workers(lab, 1, "--network", "--max-cost", "9", "--workspace", str(lab.workspace.path))
    for flags, said in (
        (["--max-cost", "10"], "--max-cost 10"),
        (["--allow-exec"], "--allow-exec"),
        (["--workspace", "/usr"], "serve /usr"),
    ):
        refused = lab.cli("run", "--script", script(""), *flags)
        assert (refused.returncode, said in refused.stderr) == (2, True)
    lab.wait(run_id := lab.start("await perdure.ask('?'); await agent('a')", network=True))
    generous.terminate()
    generous.wait()
    add_workers(lab, 1)
    lab.call(run_id, "answer", value="go")
    summary = lab.wait(run_id)
    assert (summary.status, "does not grant --network" in summary.reason, lab.model.requests) == ("paused", True, [])
    lab.call(run_id, "stop")


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received += self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.end_headers()


@pytest.mark.ci_only
def test_a_worker_serves_metrics_and_sends_traces(cluster):
    address = f"127.0.0.1:{free_port()}"
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as collector:
        collector.received = b""
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{collector.server_port}"
        add_workers(
            cluster,
            1,
            "--metrics",
            address,
            "--traces",
            OTEL_EXPORTER_OTLP_ENDPOINT=endpoint,
            OTEL_BSP_SCHEDULE_DELAY="50",
        )
        assert cluster.run("return await agent('a')").result == "ok"
        until(lambda: b"RunActivity:perdure.agent" in collector.received)
        collector.shutdown()
    assert 'activity_type="perdure.agent"' in urllib.request.urlopen(f"http://{address}/metrics").read().decode()


@pytest.mark.ci_only
def test_concurrency_is_exact_across_workers(cluster):
    add_workers(cluster, 2, PERDURE_CACHED_RUNS="0")  # so that either may take each step, and the calls that it starts
    cluster.model.answer, seen = (crowd := Crowd()), set()
    body = "return await parallel(Array.from({ length: 80 }, (_, n) => () => agent(`${n}`)))"
    run_id = cluster.start(body, concurrency=8)
    until(lambda: seen.update(holders(cluster)) or len(cluster.model.requests) == 80)
    assert cluster.wait(run_id).result == [str(n) for n in range(80)]
    assert (len(seen), crowd.most <= 8) == (2, True)
