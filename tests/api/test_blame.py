"""Whose fault an error is: the account's, the provider's or one call's."""

import json
import threading
import time
from types import SimpleNamespace

import pytest

from perdure.agent.limiter import Limiter, Permit
from support.lab import cached_only, script, until
from support.model import Reply, echo, fail, page, say, turns, use

FOUR = "return await parallel([0, 1, 2, 3].map(n => () => agent('secret ' + n)))"


def notes_of(lab, run_id, call=1):
    detail = lab.json("show", run_id, str(call))
    return [*(note for turn in detail["turns"] for note in turn["notes"]), *detail["notes"]]


@cached_only
@pytest.mark.parametrize(
    ("refusal", "is_probed"),
    [
        (fail(400, "Your team has used up its allowance"), True),
        (fail(404, "no such model"), True),
        (page(403, "<html>Forbidden</html>"), True),
        (page(422, {"detail": "no workspace"}, "application/json"), True),
        (fail(402, "no credit"), False),
        (Reply(status=429, error_code="enforced_spend_limit_reached"), False),
        (Reply(status=400, error_code="organization_on_hold"), False),
    ],
)
def test_an_error_that_every_request_gets_pauses_the_run_and_loses_no_call(lab, refusal, is_probed):
    lab.model.answer_all(turns(refusal))
    paused = lab.run(FOUR)
    assert (paused.status, paused.calls.failed, str(refusal.status) in paused.reason) == ("paused", 0, True)
    assert bool(lab.model.probes) == is_probed
    assert not any("secret" in json.dumps(probe.body) or probe.size > 300 for probe in lab.model.probes)
    lab.model.answer_all(turns(say("ok")))
    lab.call(paused.run_id, "unpause")
    assert lab.wait(paused.run_id).result == ["ok"] * 4


@cached_only
@pytest.mark.parametrize("refusal", [fail(400), page(403, "<html>Blocked</html>")])
def test_an_error_that_one_prompt_gets_fails_that_call_and_names_its_request(lab, refusal):
    lab.model.answer = lambda request: refusal if request.prompt == "secret 2" else say("ok")
    summary = lab.run(FOUR)
    [refused] = (request for request in lab.model.requests if request.prompt == "secret 2")
    assert (summary.status, summary.result, len(lab.model.probes)) == ("degraded", ["ok", "ok", None, "ok"], 1)
    assert refused.id in summary.failures[0].message
    assert (summary.usage.requests, summary.usage.output_tokens) == (5, 31)  # the probe is paid for
    assert refused.id in notes_of(lab, summary.run_id, 3)[0]
    answered = next(request for request in lab.model.requests if request.prompt == "secret 0")
    assert lab.json("show", summary.run_id, "1")["turns"][0]["request_id"] == answered.id


@cached_only
def test_a_rejection_during_an_outage_is_not_held_against_the_call(lab):
    lab.model.answer = lambda _: fail(400) if len(lab.model.requests) == 1 else say("ok")
    lab.model.probe = turns(fail(529))
    assert lab.run("return await agent('a', { model: 'rejects-in-an-outage' })").result == "ok"


@cached_only
def test_an_exhausted_budget_for_a_model_that_calls_name_pauses_the_run(lab):
    refusal = fail(400, "Budget exceeded for model=big")
    lab.model.answer_all(lambda request: refusal if request.body["model"] == "big" else say("ok"))
    assert lab.run("return await agent('a', { model: 'big' })").status == "paused"


@cached_only
def test_a_server_that_refuses_one_token_is_probed_with_a_few(lab):
    lab.model.answer = turns(fail(403))
    lab.model.probe = lambda probe: (
        fail(400, "max_output_tokens must be >= 16") if probe.body["max_tokens"] < 16 else say("Hi")
    )
    assert lab.run("return [await agent('a')]").result == [None]


def test_an_outage_that_nobody_has_tested_lately_is_over(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr("perdure.agent.limiter.time", clock)
    limiter, seen = Limiter(), []
    for now in (0, 20, 40, 100, 110):  # noqa: B007
        seen.append(limiter.seconds_failing)
        limiter.failed(Permit(-1), "529", 1)
    assert seen == [0, 20, 40, 0, 10]


@cached_only
@pytest.mark.parametrize("refusal", [fail(404), fail(400, "The provided model identifier is invalid.")])
def test_a_model_that_only_one_call_names_and_the_provider_lacks_fails_that_call(lab, refusal):
    lab.model.answer_all(lambda request: refusal if request.body["model"] == "typo" else say("ok"))
    summary = lab.run("return [await agent('a', { model: 'typo' }), await agent('b')]")
    assert (summary.result, "every request to typo" in summary.failures[0].message) == ([None, "ok"], True)


@cached_only
@pytest.mark.parametrize("failure", [fail(500), fail(529), Reply(breaks="drops")], ids=["500", "529", "dropped"])
def test_a_request_that_always_fails_holds_no_other_up(lab, failure):
    together = threading.Barrier(12)

    def answer(request):
        if request.prompt == "poison":
            return failure
        together.wait(30)
        return say("ok")

    lab.model.answer = answer
    body = """
        agent('poison'); await new Promise(go => setTimeout(go, 1500))
        return await parallel(Array.from({ length: 12 }, () => () => agent('fine')))"""
    assert lab.run(body).result == ["ok"] * 12
    assert lab.model.prompts.count("poison") > 1


@cached_only
def test_a_request_that_alone_is_told_to_wait_stops_making_the_others_wait(lab):
    lab.model.answer = lambda request: fail(429, retry_after=2) if request.prompt == "large" else say("ok")
    body = "const o = { model: 'one-is-large' }; agent('large', o); for (;;) await agent('small', o)"
    run_id = lab.start(body, max_agents=10**6)
    until(lambda: lab.model.prompts.count("large") >= 3)
    lab.call(run_id, "stop")
    large = [request.at for request in lab.model.requests if request.prompt == "large"]
    assert sum(large[1] + 0.3 < request.at < large[1] + 1.9 for request in lab.model.requests) > 0
    assert not lab.model.probes


@cached_only
def test_a_web_page_costs_nothing_and_the_run_waits(lab):
    lab.model.answer_all(turns(page()))
    run_id = lab.start("return await agent('a', { model: 'behind-a-proxy' })", max_cost=50)
    waiting = until(lambda: len(lab.model.requests) > 2 and (now := lab.status(run_id)).waiting and now)
    assert (waiting.usage.cost_usd, "other than a model" in waiting.reason) == (0, True)
    lab.model.answer_all(turns(say("ok")))
    assert lab.wait(run_id).result == "ok"


@cached_only
def test_a_request_that_keeps_stalling_is_given_up(lab):
    lab.model.answer, lab.model.probe = lab.model.hold, lambda _: time.sleep(0.3) or say("Hi")
    summary = lab.run("return [await agent('a', { stallMs: 200 })]")
    assert (summary.result, summary.failures[0].code, len(lab.model.requests)) == ([None], "retries_exhausted", 5)
    assert summary.usage.lost_output_tokens < 5 * 5000


@cached_only
def test_after_a_stall_only_probes_are_bought_until_one_passes(lab):
    lab.model.answer, lab.model.probe = lab.model.hold, turns(Reply(breaks="ends"))
    run_id = lab.start("return await agent('a', { stallMs: 300, model: 'all-stall' })")
    until(lambda: len(lab.model.probes) >= 3)
    assert len(lab.model.requests) == 1
    lab.model.answer_all(turns(say("back")))
    assert lab.wait(run_id).result == "back"


@cached_only
def test_a_stream_of_pings_shows_in_the_status(lab):
    lab.model.answer = turns(say("at last", breaks="pings"))
    run_id = lab.start("return await agent('a', { stallMs: 2000 })")
    assert "only pings" in until(lambda: lab.status(run_id).reason)
    lab.model.release.set()
    assert (lab.wait(run_id).result, len(lab.model.requests)) == ("at last", 1)


@pytest.mark.ci_only
def test_the_workspace_id_is_sent(own_lab):
    own_lab.cli("run", "--script", script("await agent('a')"), env={"ANTHROPIC_WORKSPACE_ID": "wrkspc_1"})
    assert own_lab.model.requests[0].headers["anthropic-workspace-id"] == "wrkspc_1"


@cached_only
def test_the_fallback_model_takes_over_after_a_refusal_but_never_from_a_selection(lab):
    first = turns(use("Bash", command="echo once >> log; echo seen"), say("no", stop="refusal"))
    lab.model.answer = lambda request: echo(request) if "opus" in request.body["model"] else first(request)
    body = """
        const selection = { provider: 'anthropic', model: 'sonnet', reasoningLevel: 'low' }
        return [await agent('a'), await agent('b', selection)]"""
    summary = lab.run(body, fallback_model="opus")
    assert (summary.result, [each.code for each in summary.failures]) == (["seen", None], ["refusal"])
    assert lab.workspace.read("log") == "once\nonce\n"
    assert notes_of(lab, summary.run_id) == ["claude-opus-5-6 took over after the refusal."]
    assert any("fallback model" in event.get("message", "") for event in lab.events(summary.run_id))


@cached_only
def test_a_refusal_by_the_fallback_model_too_fails_the_call(lab):
    lab.model.answer = turns(say("no", stop="refusal"))
    summary = lab.run("return [await agent('a')]", fallback_model="opus")
    assert (summary.result, len(lab.model.requests)) == ([None], 2)


@cached_only
@pytest.mark.ci_only
def test_what_takes_minutes(lab):
    """These share a test because they only wait."""
    slow_tool = turns(use("Bash", command="sleep 121", timeout=200_000), use("Glob", pattern="*"), say("slow"))
    errors = {"poison": fail(500), "busy": fail(529)}

    def answer(request):
        if request.body["model"] == "down":
            return fail(529)
        return slow_tool(request) if request.prompt == "slow" else errors.get(request.prompt, say("ok"))

    lab.model.answer_all(answer)
    began = time.monotonic()
    poisoned, busy, slow = (lab.start(f"return [await agent('{prompt}')]") for prompt in ("poison", "busy", "slow"))
    down = lab.start("return [await agent('a'), await agent('b')]", model="down", fallback_model="haiku")
    unaided = lab.start("return await agent('c')", model="down")

    assert lab.wait(down).result == ["ok", "ok"]
    assert min(request.at for request in lab.model.requests if "haiku" in request.body["model"]) > began + 60
    assert lab.wait(slow).result == ["slow"]
    lives = [each.body["system"][0]["cache_control"].get("ttl") for each in lab.model.requests if each.prompt == "slow"]
    assert lives == [None, "1h", "1h"]
    failed = lab.wait(poisoned)
    assert (failed.result, "while others succeeded" in failed.failures[0].message) == ([None], True)
    assert time.monotonic() > began + 180
    assert (lab.status(busy).status, lab.status(unaided).status) == ("running", "running")
