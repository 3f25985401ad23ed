"""BB's dialect: providers, selections, and the two spellings of an option."""

import json
import os

import pytest

from perdure.common.errors import Refused
from support.lab import cached_only, script
from support.model import deliver, fail

pytestmark = cached_only
ELSEWHERE = {"ANTHROPIC_BASE_URL": None, "ANTHROPIC_API_KEY": None}


def test_providers_lists_them_and_their_models_with_no_key(lab):
    listed = lab.json("providers", env=ELSEWHERE)
    assert [(each["name"], each["installed"], each["keeps_ceilings"]) for each in listed] == [
        *((name, True, True) for name in ("anthropic", "bedrock", "vertex", "foundry")),
        ("claude-code", True, False),
        ("codex", True, False),
    ]
    default = lab.json("providers", "anthropic", env=ELSEWHERE)["models"][0]
    assert (default["aliases"], default["efforts"][-1]) == (["sonnet"], "max")
    assert "gpt-" in lab.cli("providers", "codex", env=ELSEWHERE).stdout
    assert "Did you mean 'codex'" in lab.cli("providers", "codx").stderr


def test_validate_checks_every_selection_that_is_written_out(lab):
    lines = {
        "await agent('a', { provider: 'anthropic', model: 'opus', reasoningLevel: 'max' })": None,
        "await agent('a', { provider: args.provider, model: 'any', reasoningLevel: `${args.level}` })": None,
        "await agent('a', { provider: 'nobody', ...args, model: 'opus' })": None,
        "const other = { provider: 'stripe', reasoningLevel: 'none' }": None,
        "await agent('a', { provider: 'anthropic', model: 'opus' })": "Give provider, model and reasoningLevel together",
        "await agent('a', { 'provider': 'antropic', model, reasoningLevel: 'low' })": "Did you mean 'anthropic'",
        "const fast = { provider: 'claude-code', model: 'claude-hiku-5-5', reasoningLevel: 'low' }": "has no model",
        "await agent('a', { provider: 'codex', model: 'opus', reasoningLevel: 'low' })": "codex has no model",
        "await agent('a', { provider: 'anthropic', model: 'claude-opus-4-5', reasoningLevel: 'max' })": "low, medium, high.",
    }
    done = lab.cli("validate", "--source", script("\n".join(lines)), env=ELSEWHERE)
    said = {
        int(line.split(":")[1 + line.startswith("perdure")]): line
        for line in done.stderr.splitlines()
        if "<script>:" in line
    }
    expected = {number: fault for number, fault in enumerate(lines.values(), 2) if fault}
    assert (done.returncode, said.keys()) == (2, expected.keys())
    assert all(fault in said[number] for number, fault in expected.items())


def test_another_endpoint_may_have_any_model(lab):
    text = script("await agent('a', { provider: 'anthropic', model: 'local-llama', reasoningLevel: 'low' })")
    assert lab.client(lambda client: client.validate(script=text)).name == "test"
    del os.environ["ANTHROPIC_BASE_URL"]
    with pytest.raises(Refused, match="anthropic has no model 'local-llama'"):
        lab.client(lambda client: client.validate(script=text))


def test_a_selection_is_met_exactly_or_fails_its_call(lab):
    selections = [("anthropic", "claude-opus-4-5", level) for level in ("max", "minimal", "high")] + [
        ("other", "m", "low")
    ]
    body = "return await parallel(args.map(([provider, model, reasoningLevel]) => () => agent('a', { provider, model, reasoningLevel }).catch(e => e.code)))"
    assert lab.run(body, args=selections).result == ["invalid_option", "invalid_option", "ok", "unknown_provider"]
    assert [request.body["output_config"] for request in lab.model.requests] == [{"effort": "high"}]


def test_no_provider_is_sent_anothers_model(lab):
    body = "return await parallel(['inherit', 'sonnet'].map(model => () => agent('a', { provider: 'codex', model, reasoningLevel: 'low' }).catch(e => e.code)))"
    assert lab.run(body, stub=True).result == ["invalid_option"] * 2
    lab.run("await agent('a')", model="Opus")
    assert lab.model.requests[0].body["model"] == "claude-opus-5-6"


def test_a_provider_that_cannot_keep_a_ceiling_is_refused_under_one(lab):
    with pytest.raises(Refused, match=r"claude-code .* cannot keep to --budget"):
        lab.start("return 1", provider="claude-code", budget=1000)
    with pytest.raises(Refused, match=r"codex .* cannot keep to --max-cost"):
        lab.start("await agent('a', { provider: 'codex', model: 'm', reasoningLevel: 'low' })", max_cost=1)
    computed = "return await agent('a', { provider: args, model: 'm', reasoningLevel: 'low' }).catch(e => e.message)"
    assert "cannot keep to --max-cost" in lab.run(computed, args="codex", max_cost=1).result


@pytest.mark.parametrize(("dialect", "expected"), [("bb", "invalid_option"), ("claude", "ran")])
def test_in_bb_two_spellings_of_an_option_must_agree(lab, dialect, expected):
    schema = {"type": "object", "properties": {}}
    options = [
        {"label": "a", "title": "a", "schema": schema, "outputSchema": dict(reversed(schema.items()))},
        {"label": "a", "title": "b"},
        {"schema": schema, "outputSchema": {"type": "object"}},
    ]
    body = f"return await parallel({json.dumps(options)}.map(o => () => agent('a', o).then(() => 'ran', e => e.code)))"
    assert lab.run(body, dialect=dialect, stub=True).result == ["ran", expected, expected]


def test_a_child_under_bb_keeps_its_dialect(lab):
    body = (
        "return await parallel([{}, { schema: { required: ['n'] } }].map(o => () => agent('a', o).catch(e => e.code)))"
    )
    lab.workspace.write(".bb/workflows/child.js", script(body, name="child"))
    lab.model.answer = lambda request: deliver({"value": {}}) if "StructuredOutput" in request.tools else fail(400)
    summary = lab.run("return [await agent('a'), await workflow('child')]")
    assert (summary.result, len(lab.model.requests)) == ([None, ["provider_rejected", "schema_tries"]], 5)
