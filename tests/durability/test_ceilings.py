import json
import threading

import pytest

from support.lab import script, until
from support.model import KEY, Reply, say, tool_call, turns, use

MANY = "return await parallel(Array.from({{ length: {} }}, (_, n) => () => agent('job ' + n, {{ model: 'claude-haiku-4-5' }})))"


class Meter:
    """Bills as a provider would. Its first replies wait for each other, which proves that they run together."""

    def __init__(self, tokens, together):
        self.tokens, self.dollars = 0, 0.0
        self._wanted, self._lock, self._first_wave = tokens, threading.Lock(), threading.Barrier(together)
        self._requests = 0

    def __call__(self, request):
        tokens, cached = min(self._wanted, request.body["max_tokens"]), request.size // 4
        with self._lock:
            self._requests += 1
            is_early = self._requests <= self._first_wave.parties
            self.tokens += tokens
            self.dollars += (100 * 1.0 + cached * 1.25 + tokens * 5.0) / 1e6
        if is_early:
            self._first_wave.wait(60)
        return say("ok", tokens=self._wanted, usage={"cache_creation_input_tokens": cached})


def test_sixteen_agents_never_pass_the_budget(lab):
    lab.model.answer = meter = Meter(tokens=3000, together=16)
    summary = lab.run(MANY.format(60), budget="140k")
    assert meter.tokens == summary.usage.output_tokens == 140_000
    assert (summary.status, {failure.code for failure in summary.failures}) == ("degraded", {"budget"})


def test_sixteen_agents_never_pass_max_cost_and_raising_it_finishes_the_run(lab):
    lab.model.answer = meter = Meter(tokens=4000, together=16)
    paused = lab.cli("run", "--json", "--max-cost", "1", "--script", script(MANY.format(60)))
    run_id = json.loads(paused.stdout)["run_id"]
    assert (paused.returncode, f"perdure unpause {run_id} --max-cost" in paused.stderr) == (5, True)
    assert 0.95 < meter.dollars <= 1
    assert lab.status(run_id).usage.cost_usd == pytest.approx(meter.dollars)

    assert lab.json("unpause", run_id, "--max-cost", "2")["status"] != "paused"
    summary = lab.wait(run_id)
    assert (summary.status, len(lab.model.prompts)) == ("completed", 60)
    assert summary.usage.cost_usd == pytest.approx(meter.dollars)


def test_unattended_a_ceiling_fails_the_run_and_it_spans_resumes(lab):
    lab.model.answer = meter = Meter(tokens=4000, together=1)
    first = lab.run(MANY.format(10), max_cost=0.1, unattended=True)
    again = lab.resume(first)
    assert (first.error.code, again.error.code, lab.model.requests) == ("max_cost", "max_cost", [])
    assert meter.dollars <= 0.1
    assert lab.resume(again, max_cost=1).status == "completed"


def test_a_tool_call_that_a_ceiling_cut_short_gets_more_room(lab):
    lab.model.answer = turns(Reply([tool_call("StructuredOutput", {"long": True})], stop="tool_use", tokens=9000))
    summary = lab.run("return await agent('a', { schema: { type: 'object' } })", budget="50k")
    assert summary.result == {"long": True}
    assert [request.body["max_tokens"] for request in lab.model.requests] == [4096, 8192, 16384]


def test_a_timeout_fails_the_run(lab):
    lab.model.answer = lab.model.hold
    summary = lab.run("await agent('a')", timeout="1s")
    assert (summary.status, summary.error.code, summary.calls.cancelled) == ("failed", "timeout", 1)


def test_a_pause_keeps_the_reply_in_flight_and_makes_no_more_requests(lab):
    def first(_):
        lab.model.release.wait(60)
        return use("Bash", command="echo once >> log")

    lab.model.answer = turns(first, say("done"))
    run_id = lab.start("return await agent('a')")
    until(lambda: lab.model.requests)
    assert lab.call(run_id, "pause").status == "paused"
    lab.model.release.set()
    until(lambda: lab.status(run_id).calls.running == 0)
    assert (len(lab.model.requests), (lab.workspace.path / "log").exists()) == (1, False)
    lab.call(run_id, "unpause")
    assert (lab.wait(run_id).result, len(lab.model.requests), lab.workspace.read("log")) == ("done", 2, "once\n")


@pytest.mark.ci_only
def test_a_revoked_key_pauses_the_run_and_unpause_brings_the_new_one(own_lab):
    lab = own_lab

    def revoke_key(_):
        lab.model.keys = {"the-new-dummy-key"}
        return use("Bash", command="echo once >> log")

    lab.model.answer = turns(revoke_key, say("done"))
    paused = lab.run("return await agent('a')")
    assert (paused.status, "401" in paused.reason, KEY in paused.reason) == ("paused", True, False)
    lab.cli("unpause", "last", env={"ANTHROPIC_API_KEY": "the-new-dummy-key"})
    summary = lab.wait(paused.run_id)
    assert (summary.status, summary.result, lab.workspace.read("log")) == ("completed", "done", "once\n")


@pytest.mark.ci_only
def test_an_expired_key_is_fetched_again_from_its_command(own_lab):
    lab = own_lab
    key_file = lab.workspace.write("key", KEY + "\n")
    lab.home.config_file.write_text(f"\ufeffapi_key_command = \"cat '{key_file}'\"\r\n")

    def rotate(_):
        key_file.write_text("rotated-dummy-key")
        lab.model.keys = {"rotated-dummy-key"}
        return use("Glob", pattern="*")

    lab.model.answer = turns(rotate, say("done"))
    done = lab.cli("run", "--script", script("return await agent('a')"), env={"ANTHROPIC_API_KEY": None})
    assert done.stdout == "done\n", done.stderr
