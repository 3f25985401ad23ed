"""Single requests to each cloud's mock, through the real SDK and the cloud's real library for signing in."""

import asyncio
import json
import os
import sys
from contextlib import closing
from datetime import UTC, datetime

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from genai_prices.data_snapshot import get_snapshot

from perdure.agent.cloud_ids import cloud_id
from perdure.agent.models import ALIASES, known_models, traits_of
from perdure.agent.prices import Prices
from perdure.agent.provider import ProviderError, Request
from perdure.agent.providers import make_provider
from perdure.settings.providers import installation_fault
from support.clouds import CLOUDS, KEY_ID, NO_LOOKUPS, SECRET, SECRET_VARIABLES, Cloud
from support.lab import free_port
from support.model import fail, page, say

ARN = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-sonnet-5-6"


@pytest.fixture(params=CLOUDS)
def cloud(request):
    os.environ.update(NO_LOOKUPS)
    with closing(Cloud(request.param)) as mock:
        yield mock
    assert mock.faults == []


def only(name):
    return pytest.mark.parametrize("cloud", [name], indirect=True)


def ask(cloud, *steps, model="claude-sonnet-5-6", together=1, **changes):
    """Makes a request after each step, all on one provider. Gives the replies and the errors."""
    variables = {name: value for name, value in (cloud.variables() | changes).items() if value}
    messages = [{"role": "user", "content": [{"type": "text", "text": "é \ud800"}]}]
    request = Request(model, "high", "Be brief.", [], messages, 100, 60)

    async def outcome(provider):
        try:
            return await provider.complete(request, lambda: None)
        except ProviderError as error:
            return error

    async def all_outcomes():
        provider, outcomes = make_provider(cloud.name, "echo key-for-anthropic", variables), []
        for step in steps or [say("ok")]:
            if callable(step):
                step()
            else:
                cloud.answer = lambda _, reply=step: reply
            outcomes += await asyncio.gather(*(outcome(provider) for _ in range(together)))
        await provider.disconnect()
        return outcomes

    return asyncio.run(all_outcomes())


def test_errors_say_whose_fault_they_are(cloud):
    errors = ask(
        cloud,
        fail(429, "slow down", retry_after="7"),
        say("half", breaks="overloads"),
        say("half", breaks="drops"),
        fail(500),
        page(),
        fail(400, "prompt is too long"),
        fail(404, "no such thing"),
        fail(401, "too old"),
    )
    assert [(error.kind, error.is_server_error, error.may_be_billed) for error in errors] == [
        ("outage", False, False),
        ("outage", False, True),
        ("outage", False, True),
        ("outage", True, False),
        ("outage", True, False),
        ("too_long", False, False),
        ("rejected", False, False),
        ("credentials", False, False),
    ]
    assert (errors[0].retry_after, errors[0].request_id) == (7, cloud.requests[0].id)
    assert "slow down" in str(errors[0])
    assert f"another id for {cloud_id(cloud.name, 'claude-sonnet-5-6')}" in str(errors[-2])
    assert "login`" in str(errors[-1])


@only("bedrock")
def test_a_failing_model_or_a_damaged_frame_is_retried(cloud):
    damaged = page(body="not a frame at all", media_type="application/vnd.amazon.eventstream")
    failed, garbled = ask(cloud, fail(424), damaged, model=ARN)
    assert (failed.is_server_error, garbled.kind, garbled.may_be_billed) == (True, "outage", True)
    assert cloud.requests[0].body["model"] == ARN


def test_nothing_of_the_workers_own_accounts_is_used(cloud):
    names = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_WORKSPACE_ID", "ANTHROPIC_FOUNDRY_API_KEY")
    os.environ.update(
        dict.fromkeys((*names, "AWS_BEARER_TOKEN_BEDROCK", "AWS_SESSION_TOKEN", "AWS_PROFILE"), "for-anthropic"),
        ANTHROPIC_CUSTOM_HEADERS="x-api-key: for-anthropic\nanthropic-workspace-id: for-anthropic",
        ANTHROPIC_BASE_URL=f"{cloud.url}/elsewhere",
    )
    (reply,), (request,) = ask(cloud), cloud.requests
    assert (reply.content[-1]["text"], reply.usage.output_tokens, reply.request_id) == ("ok", 10, request.id)
    assert "for-anthropic" not in str(request.headers)


def test_a_refused_secret_is_not_quoted(cloud):
    (error,) = ask(cloud, **{SECRET_VARIABLES[cloud.name]: "wrong-secret"}, AWS_SESSION_TOKEN="wrong-session")
    assert (error.kind, "[the key]" in str(error), "wrong-" in str(error)) == ("credentials", True, False)


@pytest.mark.parametrize(
    ("cloud", "changes", "remedy"),
    [
        ("bedrock", {"AWS_REGION": None}, "Export AWS_REGION"),
        ("bedrock", {"AWS_REGION": "a/b"}, "Correct AWS_REGION"),
        # The chain then has only the files in the scratch home, and the instance's metadata, which is switched off.
        ("bedrock", {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}, "(NoCredentialsError). Run `aws sso"),
        ("vertex", {"CLOUD_ML_REGION": None}, "Export CLOUD_ML_REGION"),
        ("vertex", {"ANTHROPIC_VERTEX_PROJECT_ID": None}, "Export ANTHROPIC_VERTEX_PROJECT_ID"),
        # A named file is the first source, and a missing one ends the search.
        ("vertex", {"CLOUDSDK_AUTH_ACCESS_TOKEN": None, "GOOGLE_APPLICATION_CREDENTIALS": "~/none"}, "Run `gcloud"),
        ("foundry", {"ANTHROPIC_FOUNDRY_BASE_URL": None, "ANTHROPIC_FOUNDRY_API_KEY": None}, "_RESOURCE"),
        ("foundry", {"ANTHROPIC_FOUNDRY_API_KEY": "two\nlines"}, "Copy it again"),
        ("foundry", {"ANTHROPIC_FOUNDRY_BASE_URL": "http://127.0.0.1:port"}, "_BASE_URL is not a valid URL"),
    ],
    indirect=["cloud"],
)
def test_what_is_missing_is_named(cloud, changes, remedy):
    (error,) = ask(cloud, **changes)
    assert (error.kind, remedy in str(error), cloud.requests) == ("credentials", True, []), error


def test_a_missing_extra_is_named(monkeypatch):
    for module in ("azure", "azure.identity"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    monkeypatch.setattr(sys, "path", [])
    assert "'.[foundry]'" in installation_fault("foundry")


@only("bedrock")
def test_bedrock_takes_a_bearer_token(cloud):
    cloud.keys = {"bearer-token"}
    assert ask(cloud, AWS_BEARER_TOKEN_BEDROCK="bearer-token")[0].stop_reason == "end_turn"


@only("bedrock")
def test_a_profile_is_read_again_when_its_keys_are_refused(cloud, folder):
    def rotate(secret):
        cloud.keys = {secret}
        keys = f"aws_access_key_id = {KEY_ID}\naws_secret_access_key = {secret}\naws_session_token = session-token"
        folder.write("config", f"[profile work]\nregion = us-east-1\n{keys}\n")

    unset = dict.fromkeys(("AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))
    steps = lambda: rotate("first"), lambda: rotate("second")
    ask(cloud, *steps, AWS_PROFILE="work", AWS_CONFIG_FILE=str(folder.path / "config"), **unset)
    sent = [(request.key, request.headers["x-amz-security-token"]) for request in cloud.requests]
    assert sent == [("first", "session-token"), ("second", "session-token")]


def service_account(folder, token_url):
    pem = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    key = rsa.generate_private_key(65537, 2048).private_bytes(*pem).decode()
    account = {"type": "service_account", "project_id": "my-project", "client_email": "a@example.invalid"}
    file = folder.write("account.json", json.dumps(account | {"private_key": key, "token_uri": token_url}))
    unset = dict.fromkeys(("CLOUDSDK_AUTH_ACCESS_TOKEN", "ANTHROPIC_VERTEX_PROJECT_ID"))
    return unset | {"GOOGLE_APPLICATION_CREDENTIALS": str(file)}


@only("vertex")
@pytest.mark.parametrize(("seconds", "together", "tokens"), [(3600, 4, 1), (0, 1, 2)])
def test_a_service_accounts_token_is_shared_until_it_is_old(cloud, folder, seconds, together, tokens):
    cloud.token_seconds = seconds
    replies = ask(cloud, say("a"), say("b"), together=together, **service_account(folder, f"{cloud.url}/token"))
    assert ({reply.stop_reason for reply in replies}, cloud.sign_ins) == ({"end_turn"}, tokens)


@only("vertex")
def test_a_token_service_that_is_down_is_an_outage(cloud, folder):
    errors = ask(cloud, together=3, **service_account(folder, f"http://127.0.0.1:{free_port()}/token"))
    assert [(error.kind, error.was_sent) for error in set(errors)] == [("outage", False)]


@only("foundry")
def test_foundry_signs_in_with_the_azure_cli(cloud, folder):
    token = json.dumps({"accessToken": SECRET, "expires_on": 4_000_000_000})
    folder.write("az", '#!/bin/sh\ncat "$AZURE_CONFIG_DIR/token" || exit 1\n').chmod(0o755)
    os.environ["PATH"] = f"{folder.path}:{os.environ['PATH']}"
    steps = lambda: None, lambda: folder.write("token", token)
    error, reply = ask(cloud, *steps, ANTHROPIC_FOUNDRY_API_KEY=None, AZURE_CONFIG_DIR=str(folder.path))
    assert (error.kind, "`az login`" in str(error), reply.stop_reason) == ("credentials", True, "end_turn")
    assert cloud.requests[0].headers["authorization"] == f"Bearer {SECRET}"


@pytest.mark.parametrize(
    ("model", "ids"),
    [
        ("claude-fable-5-2", ["global.anthropic.claude-fable-5-2", "claude-fable-5-2", "claude-fable-5-2"]),
        ("claude-opus-4-6", ["global.anthropic.claude-opus-4-6-v1", "claude-opus-4-6", "claude-opus-4-6"]),
        *(
            (
                model,
                ["global.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5@20251001", "claude-haiku-4-5"],
            )
            for model in ("claude-haiku-4-5", "claude-haiku-4-5-20251001")
        ),
        *((own, [own] * 3) for own in (ARN, "claude-opus-4-5@20251101", "claude-sonnet-5-6-prod")),
    ],
)
def test_ids(model, ids):
    assert [cloud_id(name, model) for name in ("anthropic", *CLOUDS)] == [model, *ids]


def test_a_clouds_id_has_the_traits_and_the_price_of_its_model():
    for model in known_models():
        for name in CLOUDS:
            sent = cloud_id(name, model.id)
            assert (traits_of(sent), Prices({}).rates(sent, 0)) == (traits_of(model.id), Prices({}).rates(model.id, 0))


def per_million(rates):
    return pytest.approx([1e6 * each for each in (rates.input, rates.output, rates.cache_read, rates.cache_write)])


def test_the_aliases_have_published_prices():
    rates = {alias: Prices({}).rates(model, 0) for alias, model in ALIASES.items()}
    assert not any(each.is_estimate for each in rates.values())
    assert (per_million(rates["sonnet"]), per_million(rates["opus"])) == ([2, 10, 0.1, 2.5], [4, 20, 0.2, 5])


@pytest.mark.parametrize(
    "model",
    [
        ARN,
        "eu.anthropic.claude-opus-5-6",
        "global.anthropic.claude-fable-5-2",
        "us.anthropic.claude-opus-4-1-20250805-v1:0",
    ],
)
def test_bedrocks_prices_are_those_of_amazons_own_list(model):
    amazon = next(provider for provider in get_snapshot().providers if provider.id == "aws")
    price = amazon.find_model(model.rpartition("/")[2]).get_prices(datetime.now(UTC))
    listed = [float(getattr(price, f"{kind}_mtok")) for kind in ("input", "output", "cache_read", "cache_write")]
    assert listed == per_million(Prices({}).rates(model, 0))
