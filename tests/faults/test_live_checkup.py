"""`perdure doctor --live`, against the scripted model."""

import asyncio
import json
import os
import re
from dataclasses import replace

import pytest

from perdure.client import live_checkup
from perdure.client.live_checkup import LiveCheckup
from perdure.settings.config import Config, Price
from perdure.views.wording import dollars
from support.billing import Billing
from support.lab import free_port
from support.model import KEY, deliver, echo, fail, say, use
from support.schema_rules import fault_in_tool

HAIKU = "claude-haiku-4-5"  # it has the longest minimum for a cached prefix
PRIMES = {"smallest primes": [2, 3]}
CACHED = {"cache_read_input_tokens": 5000}


def obeying(**instead):
    def answer(request):
        assert not any(map(fault_in_tool, request.tools.values()))
        if "Lookup" in request.tools:
            return (
                instead.get("result") or echo(request) if request.turn else instead.get("call", use("Lookup", key="a"))
            )
        if request.tools:
            return instead.get("schema", deliver({"value": PRIMES}))
        return instead.get("cache", say("1", usage=CACHED))

    return answer


def check(config=None, model=None):
    """Gives the checkup, and the detail of each check that failed."""
    checkup = LiveCheckup(config or Config(), None, model)
    return checkup, {each.name: each.detail for each in asyncio.run(checkup.run(print)) if not each.ok}


def test_it_states_the_most_that_it_can_cost_and_then_what_it_cost(own_lab):
    own_lab.home.config_file.write_text(f'model = "small"\n[aliases]\nsmall = "{HAIKU}"\n')
    said, billing = own_lab.root / "said", Billing(obeying())
    said_by_then = []
    own_lab.model.answer = lambda request: said_by_then.append(said.read_text()) or billing(request)
    with said.open("w") as errors:
        process = own_lab.spawn("doctor", "--live", "--json", stderr=errors)
        report = json.loads(process.communicate(timeout=200)[0])
    assert (process.returncode, report["ok"]) == (0, True), report
    assert [each["name"] for each in report["checks"]][-5:] == ["model", "tool", "schema", "cache", "cost"]
    assert [request.body["model"] for request in own_lab.model.requests] == [HAIKU] * 5
    assert report["usage"]["cost_usd"] == pytest.approx(billing.total.dollars)
    assert report["usage"]["cost_usd"] < report["max_cost_usd"]
    assert f"at most {dollars(report['max_cost_usd'])}" in said_by_then[0]
    assert said.read_text() == said_by_then[0]


def test_a_wrong_key_costs_one_request_and_is_not_shown(own_lab):
    done = own_lab.cli("doctor", "--live", "--model", "opus", env={"ANTHROPIC_API_KEY": "a-wrong-dummy-key"})
    assert (done.returncode, "a-wrong-dummy-key" in done.stdout + done.stderr) == (1, False)
    assert re.search(r"FAIL  model .*401.*\nok    cost      \$0.00 for 1 request\n$", done.stdout)
    assert "claude-opus" in done.stderr


@pytest.mark.parametrize(
    ("flags", "code", "said"),
    [((), 0, "not tried"), (("--model", "opus"), 2, "Add --live"), (("--live", "--provider", "codex"), 2, "a program")],
)
def test_nothing_is_sent_unless_an_api_is_to_be_tried(own_lab, flags, code, said):
    done = own_lab.cli("doctor", *flags)
    assert (done.returncode, said in done.stdout + done.stderr, own_lab.model.requests) == (code, True, [])


def test_the_dearest_replies_stay_within_what_was_stated_and_what_the_help_says(own_lab):
    def dearest(request):
        usage = {"input_tokens": 0, "cache_creation_input_tokens": request.size + 1000 * request.turn}
        return replace(obeying()(request), tokens=request.body["max_tokens"], usage=usage)

    own_lab.model.answer = dearest
    checkup, _ = check(Config(prices={"mine": Price(2, 10)}), "mine")
    shown = " ".join(own_lab.cli("doctor", "--help").stdout.replace(",", "").split())
    figures = re.search(r"(\d+) requests use at most (\d+) tokens of input and (\d+) of output.*?\$([\d.]+)", shown)
    most = checkup.most
    assert (checkup.usage.requests, 0.8 * most.cost_usd < checkup.usage.cost_usd <= most.cost_usd) == (5, True)
    bounds = (most.requests, most.input_tokens, most.output_tokens, most.cost_usd)
    assert all(bound <= float(stated) for bound, stated in zip(bounds, figures.groups(), strict=True)), bounds


@pytest.mark.parametrize(
    ("instead", "name", "said", "requests"),
    [
        ({"call": fail(404, f"no model for {KEY}")}, "model", "--model", 1),
        ({"call": fail(529)}, "model", "try again later", 1),
        ({"call": say("Lookup(a)")}, "tool", "no whole call of Lookup", 4),
        ({"call": replace(use("Lookup", key="a"), tokens=5000)}, "tool", "max_tokens", 4),
        ({"result": fail(400, "unknown block")}, "tool", "unknown block", 5),
        ({"result": say("I got nothing.")}, "tool", "did not repeat", 5),
        ({"schema": fail(400, "no $ref")}, "schema", "no $ref", 5),
        ({"schema": deliver({"value": {"smallest primes": [0, 1]}})}, "schema", "minimum of 2", 5),
        ({"cache": say("1")}, "cache", "The key works, but the endpoint reports no caching", 5),
        ({"cache": say("1", usage={"cache_creation_input_tokens": 5000})}, "cache", "did not read it", 5),
        ({"cache": fail(400, "prompt is too long")}, "cache", "larger context", 4),
    ],
)
def test_each_fault_fails_its_own_check_alone(own_lab, instead, name, said, requests):
    own_lab.model.answer = obeying(**instead)
    checkup, failed = check()
    assert (list(failed), len(own_lab.model.requests), checkup.usage.requests) == ([name], requests, requests)
    assert (said in failed[name], KEY in failed[name]) == (True, False), failed


def test_the_ways_of_gateways_that_agents_can_live_with_pass(own_lab):
    del os.environ["ANTHROPIC_API_KEY"]
    own_lab.model.answer = obeying(call=replace(use("Lookup", key="a"), stop="end_turn"), schema=deliver(PRIMES))
    assert check(Config(api_key_command=f"echo {KEY}"))[1] == {}


def test_an_endpoint_that_is_not_there_costs_nothing(own_lab):
    os.environ["ANTHROPIC_BASE_URL"] = f"http://127.0.0.1:{free_port()}"
    checkup, failed = check()
    assert (list(failed), "No connection" in failed["model"], checkup.usage.cost_usd) == (["model"], True, 0)


def test_a_reply_that_never_comes_is_given_up_and_counted(own_lab, monkeypatch):
    monkeypatch.setattr(live_checkup, "_SECONDS", 0.5)
    own_lab.model.answer = own_lab.model.hold
    checkup, failed = check()
    assert (list(failed), checkup.usage.lost_requests, checkup.usage.cost_usd > 0) == (["model"], 1, True)
