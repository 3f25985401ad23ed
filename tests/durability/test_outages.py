import os
import socket
import time
from datetime import UTC, datetime

import pytest

from support.lab import cached_only, script, until
from support.model import fail, say

STORM_SECONDS = int(os.environ.get("STORM_SECONDS") or 12)


@cached_only
@pytest.mark.ci_only
def test_three_hundred_agents_wait_out_a_storm_together(lab):
    model = lab.model

    def answer(request):
        if request.at - model.requests[0].at > STORM_SECONDS:
            return say("ok")
        return fail(429, retry_after=1) if len(model.requests) % 2 else fail(529)

    model.answer_all(answer)
    summary = lab.run(
        "return await parallel(Array.from({ length: 300 }, (_, n) => () => agent('job ' + n)))", concurrency=256
    )
    assert (summary.status, summary.result) == ("completed", ["ok"] * 300)
    refused = [request for request in model.requests if request.reply.status != 200]
    first_wave = {request.prompt: request for request in reversed(refused) if request.at < refused[0].at + 3}
    print(f"first wave {len(first_wave)}, afterwards {len(refused) - len(first_wave)}")
    assert 0 < len(refused) - len(first_wave) < 100
    assert len(model.probes) < 50


@pytest.mark.ci_only
@cached_only
def test_status_says_what_a_run_waits_for_and_retry_after_is_honoured(lab):
    model = lab.model
    model.answer = lambda _: fail(429, "slow down", retry_after=6) if len(model.requests) == 1 else say("ok")
    began = time.time()
    run_id = lab.start("return await agent('a')")
    summary = until(lambda: (now := lab.status(run_id)).waiting and now)
    assert (summary.status, summary.waiting.cause) == ("running", "429 rate_limit_error: slow down")
    assert datetime.fromisoformat(summary.waiting.until) > datetime.fromtimestamp(began + 5, UTC)
    assert summary.waiting.until in summary.reason
    assert lab.wait(run_id).result == "ok"
    assert model.requests[1].at - model.requests[0].at >= 6


@pytest.mark.ci_only
def test_a_request_that_reached_no_server_is_not_charged(own_lab):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        summary = own_lab.json("run", "--script", script("await agent('a')"), "--retries", "1", env=env)
    assert "No connection to 127.0.0.1" in summary["failures"][0]["message"]
    assert (summary["usage"]["cost_usd"], summary["usage"]["lost_requests"]) == (0, 0)
