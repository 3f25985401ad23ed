"""Whole runs on each cloud's mock."""

import json
import os
from contextlib import closing

import pytest

from support.clouds import CLOUDS, NO_LOOKUPS, SECRET, SECRET_VARIABLES, Cloud
from support.lab import cached_only, script
from support.model import echo, fail, say, turns, use


@pytest.fixture(params=CLOUDS)
def cloud(request, lab):
    lab.json("up")  # so that the worker has the cloud's variables only if they are handed over
    with closing(Cloud(request.param)) as mock:
        os.environ.update(mock.variables())
        yield mock
    assert mock.faults == []


def only(name):
    return pytest.mark.parametrize("cloud", [name], indirect=True)


def models_of(cloud):
    return [request.body["model"] for request in cloud.requests]


@cached_only
def test_a_run_uses_tools_and_is_priced(lab, cloud):
    os.environ["ANTHROPIC_API_KEY"] = "another-account"
    cloud.answer = turns(use("Bash", command="echo ran; env"), echo)
    summary = lab.run("return await agent('a')", provider=cloud.name, network=True, max_cost=5)
    assert (summary.status, summary.result[:4], SECRET in summary.result) == ("completed", "ran\n", False)
    assert (summary.usage.cost_usd, summary.usage.cost_estimated) == (pytest.approx(0.0006), False)
    sent = "global.anthropic.claude-sonnet-5-6" if cloud.name == "bedrock" else "claude-sonnet-5-6"
    web = {"bedrock": [], "vertex": ["web_search"], "foundry": ["web_fetch", "web_search"]}[cloud.name]
    assert sorted(name for name in cloud.requests[0].tools if name.startswith("web_")) == web
    assert (models_of(cloud), lab.model.requests) == ([sent, sent], [])


@cached_only
def test_expired_credentials_pause_the_run_until_new_ones_are_handed_over(lab, cloud):
    def expire(request):
        cloud.keys, cloud.answer = {"renewed-secret"}, lambda request: say("second")
        return say("first")

    cloud.answer = expire
    run_id = lab.start("return [await agent('a'), await agent('b')]", provider=cloud.name)
    paused = lab.wait(run_id)
    assert (paused.status, "login`" in repr(paused)) == ("paused", True)
    os.environ[SECRET_VARIABLES[cloud.name]] = "renewed-secret"
    lab.call(run_id, "unpause")
    assert lab.wait(run_id).result == ["first", "second"]
    kept = [path for path in lab.home.path.rglob("*") if path.is_file()]
    assert not [path for path in kept for secret in (SECRET, "renewed-secret") if secret.encode() in path.read_bytes()]


@only("vertex")
@cached_only
def test_a_region_costs_more_and_a_ceiling_holds(lab, cloud):
    os.environ["CLOUD_ML_REGION"] = "europe-west1"
    assert lab.run("return await agent('a')", provider="vertex").usage.cost_usd == pytest.approx(1.1 * 0.0003)
    cloud.answer = lambda request: say("long", tokens=4000)
    summary = lab.run("for (;;) await agent('a')", provider="vertex", max_cost=0.3)
    made = sum(min(4000, request.body["max_tokens"]) for request in cloud.requests[1:])
    assert (summary.status, 0 < made * 11e-6 <= summary.usage.cost_usd <= 0.3) == ("paused", True)


@only("bedrock")
@cached_only
def test_selections_aliases_probes_and_the_fallback(lab, cloud):
    lab.home.config_file.write_text('[aliases]\nopus = "eu.anthropic.claude-opus-5-6"\n')
    arn = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc"
    selected = [{"provider": "bedrock", "model": model, "reasoningLevel": "low"} for model in ("opus", arn)]
    calls = ", ".join(f"await agent('a', {json.dumps(each)})" for each in selected)
    assert lab.run(f"return [{calls}, await agent('b')]").result == ["ok"] * 3
    assert (models_of(cloud), lab.model.prompts) == (["eu.anthropic.claude-opus-5-6", arn], ["b"])

    def answer(request):
        if request.prompt == "blocked":
            return fail(403, "a firewall")
        return say("fell back") if "haiku" in request.body["model"] else say("no", stop="refusal")

    cloud.answer = answer
    body = "return await parallel(['blocked', 'refused'].map(prompt => () => agent(prompt)))"
    assert lab.run(body, provider="bedrock", fallback_model="haiku").result == [None, "fell back"]
    assert len(cloud.probes) == 1


@only("bedrock")
@cached_only
def test_a_resume_on_another_provider_drops_the_clouds_own_id(lab, cloud):
    first = lab.run("return await agent('a')", provider="bedrock", model="us.anthropic.claude-opus-5-6")
    assert lab.resume(first).calls.reused == 1
    assert lab.resume(first, provider="anthropic").result == "ok"
    assert models_of(lab.model) == ["claude-opus-5-6"]


@cached_only
def test_key_files_are_hidden_unless_their_variable_is_granted(lab):
    lab.json("up")
    names = ("GOOGLE_APPLICATION_CREDENTIALS", "AWS_SHARED_CREDENTIALS_FILE", "AZURE_FEDERATED_TOKEN_FILE")
    os.environ.update({name: str(lab.workspace.write(name, f"{at}-key ")) for at, name in enumerate(names)})
    os.environ.update(AWS_CONFIG_FILE="/dev/null", AWS_SECRET_ACCESS_KEY="3-key")
    command = f"cat {' '.join(names)} 2>/dev/null; echo $AWS_SECRET_ACCESS_KEY end"
    lab.model.answer = turns(use("Bash", command=command), echo)
    assert lab.run("return await agent('a')").result.strip() == "end"
    granted = ["AWS_SHARED_CREDENTIALS_FILE", "AWS_SECRET_ACCESS_KEY"]
    assert lab.run("return await agent('a')", env=granted).result.strip() == "1-key 3-key end"


@pytest.mark.ci_only
def test_a_machine_with_no_anthropic_key_and_full_access(own_lab):
    with closing(Cloud("bedrock")) as cloud:
        cloud.answer = turns(use("Bash", command="env"), echo)
        secrets = dict.fromkeys((*SECRET_VARIABLES.values(), "AZURE_CLIENT_SECRET"), SECRET)
        env = {"ANTHROPIC_API_KEY": None, **NO_LOOKUPS, **secrets, **cloud.variables()}
        options = "--provider", "bedrock", "--permissions", "full-access"
        result = own_lab.json("run", "--script", script("return await agent('a')"), *options, env=env)["result"]
    assert ("AWS_REGION=us-east-1" in result, SECRET in result) == (True, False)


@cached_only
def test_the_models_are_listed_with_the_clouds_ids(lab):
    first = lab.json("providers", "bedrock")["models"][0]
    assert (first["aliases"], first["sent_as"]) == (["sonnet"], "global.anthropic.claude-sonnet-5-6")
