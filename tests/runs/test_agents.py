"""An agent's turns, through real Temporal and the scripted Messages API."""

import json

import pytest

from perdure.tools.names import BUILT_IN_TOOLS
from support.model import Reply, deliver, echo, fail, say, tool_call, turns, use

NUMBERED = "{ type: 'object', required: ['n'], properties: { n: { type: 'integer', maximum: 5 } } }"


def test_text_comes_back_whole_and_the_request_is_small_and_cached(lab):
    lab.model.answer = lambda request: say(f" {request.prompt}\n\0")
    summary = lab.run("return await agent('é \\ud800')")
    assert (summary.status, summary.result) == ("completed", " é \ufffd\n\0")
    [request] = lab.model.requests
    assert request.size < 8000
    assert list(request.tools) == ["Bash", "Read", "Write", "Edit", "Glob", "Grep"] == list(BUILT_IN_TOOLS)
    assert "cache_control" in request.body["system"][-1]
    assert "cache_control" in request.body["messages"][-1]["content"][-1]


def test_siblings_share_a_preamble_that_holds_the_projects_instructions(lab):
    lab.workspace.write("AGENTS.md", "\ufeffUse tabs.\r\n")
    lab.run("await parallel([() => agent('a'), () => agent('b')])")
    first, second = lab.model.requests
    assert (first.system, first.tools) == (second.system, second.tools)
    assert "Use tabs." in first.system
    assert "return value" in first.system


def test_structured_output_is_repaired_and_converted(lab):
    lab.model.answer = turns(say("I think 4"), deliver({"n": 9}), deliver('{"n": '), deliver({"z": 1, "n": "4"}))
    summary = lab.run(f"return JSON.stringify(await agent('a', {{ schema: {NUMBERED} }}))")
    assert summary.result == '{"z":1,"n":4}'
    assert "value.n: 9 is greater than the maximum of 5" in lab.model.requests[2].results[0]["content"]


def test_a_root_that_is_no_object_is_wrapped(lab):
    lab.model.answer = turns(deliver({"value": ["1"]}))
    schema = {"type": "array", "items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "number"}}}
    assert lab.run(f"return await agent('a', {{ schema: {json.dumps(schema)} }})").result == [1]
    shown = lab.model.requests[0].tools["StructuredOutput"]["input_schema"]
    assert shown["properties"]["value"]["items"] == {"$ref": "#/properties/value/$defs/n"}


@pytest.mark.parametrize(("dialect", "tries"), [("claude", 5), ("bb", 3)])
def test_structured_output_is_given_up_after_its_tries(lab, dialect, tries):
    lab.model.answer = turns(deliver({}))
    summary = lab.run(f"await agent('a', {{ schema: {NUMBERED} }})", dialect=dialect)
    assert (summary.error.code, summary.error.line, len(lab.model.requests)) == ("schema_tries", 2, tries)


def test_an_invalid_schema_or_a_worktree_outside_git_throws_before_any_request(lab):
    body = "return await parallel([{ schema: { type: 'numbr' } }, { isolation: 'worktree' }].map(o => () => agent('a', o).catch(e => e.code)))"
    assert (lab.run(body).result, lab.model.requests) == (["invalid_schema", "no_repository"], [])


def test_a_bad_tool_call_is_an_error_for_the_model_to_read(lab):
    calls = [
        ("Nope", {}),
        ("Read", {}),
        ("Read", {"file_path": "none"}),
        ("Bash", "{broken"),
        ("Bash", {"command": "\0"}),
    ]
    lab.model.answer = turns(Reply([tool_call(*call) for call in calls], stop="tool_use"), say("done"))
    assert lab.run("return await agent('a')").result == "done"
    assert [result["is_error"] for result in lab.model.requests[1].results] == [True] * 5


@pytest.mark.parametrize(
    ("reply", "code"),
    [(fail(400), "provider_rejected"), (fail(404), "provider_rejected"), (say("no", stop="refusal"), "refusal")],
)
def test_a_rejection_gives_null_and_a_degraded_run(lab, reply, code):
    lab.model.answer = turns(reply)
    summary = lab.run("return [await agent('a', { label: 'mine' })]")
    assert (summary.status, summary.result, len(lab.model.requests)) == ("degraded", [None], 1)
    assert [(each.call, each.label, each.code) for each in summary.failures] == [(1, "mine", code)]


def test_outages_and_broken_streams_are_retried_from_the_last_turn(lab):
    half = [
        Reply([tool_call("Bash", {"command": "echo twice >> log"})], breaks=how)
        for how in ("ends", "drops", "overloads")
    ]
    replies = iter([use("Bash", command="echo once >> log"), fail(500), *half, say("whole")])
    lab.model.answer = lambda _: next(replies)
    summary = lab.run("return await agent('a', { model: 'broken-streams' })")
    assert (summary.status, summary.result, lab.workspace.read("log")) == ("completed", "whole", "once\n")
    assert (summary.usage.retries, summary.usage.lost_requests) == (4, 3)


def test_a_silent_stream_is_given_up_after_stall_ms(lab):
    lab.model.answer = lambda request: lab.model.hold(request) if len(lab.model.requests) == 1 else say("heard")
    assert lab.run("return await agent('a', { stallMs: 1500 })").result == "heard"


def test_retries_can_be_bounded(lab):
    lab.model.answer = turns(fail(529))
    summary = lab.run("return [await agent('a', { model: 'bounded-retries' })]", retries=2)
    assert (summary.result, summary.failures[0].code, len(lab.model.requests)) == ([None], "retries_exhausted", 3)


def test_a_reply_cut_at_max_tokens_is_continued_and_returned_whole(lab):
    cut_call = Reply(
        [{"type": "text", "text": "dropped"}, tool_call("Bash", '{"command": "touch ran')], stop="max_tokens"
    )
    lab.model.answer = turns(
        cut_call, say("one ", stop="max_tokens"), Reply(stop="max_tokens"), say("two ", stop="max_tokens"), say("three")
    )
    assert lab.run("return await agent('a')").result == "one two three"
    assert not (lab.workspace.path / "ran").exists()


@pytest.mark.parametrize(
    ("stop", "expected"),
    [
        ("stop_sequence", "first"),
        ("pause_turn", "second"),
        ("schema_enforcement_failed", "second"),
        ("novel", "unknown_stop"),
    ],
)
def test_other_stop_reasons(lab, stop, expected):
    lab.model.answer = turns(say("first", stop=stop), say("second"))
    assert lab.run("return await agent('a').catch(e => e.code)").result == expected


@pytest.mark.parametrize(
    "fills_up",
    [
        turns(
            Reply(
                [tool_call("Bash", {"command": "echo clue"})],
                stop="tool_use",
                usage={"cache_read_input_tokens": 900_000},
            )
        ),
        turns(use("Bash", command="echo clue"), fail(400, "prompt is too long: 1000001 tokens")),
        turns(use("Bash", command="echo clue"), Reply(stop="model_context_window_exceeded")),
    ],
    ids=["nearly full", "refused", "cut off"],
)
def test_a_long_agent_compacts_its_context_and_goes_on(lab, fills_up):
    def answer(request):
        if not request.tools:
            return say("NOTES" if "the task" in request.prompt and "[user] clue" in request.prompt else "nothing")
        opening = request.body["messages"][0]["content"]
        return say(opening[1]["text"][-5:]) if len(opening) == 2 else fills_up(request)

    lab.model.answer = answer
    assert lab.run("return await agent('the task')").result == "NOTES"


def test_a_refused_summary_erases_nothing(lab):
    overflowing = turns(use("Bash", command="echo clue"), fail(400, "prompt is too long"))
    lab.model.answer = lambda request: overflowing(request) if request.tools else Reply(stop="refusal")
    first = lab.run("return await agent('a')")
    lab.model.answer = turns(None, echo)
    assert (first.error.code, lab.resume(first).result) == ("compaction_failed", "clue")


def test_the_turn_limit_throws_and_names_its_flag(lab):
    lab.model.answer = lambda _: use("Glob", pattern="*")
    summary = lab.run("await agent('a')", max_turns=3)
    assert (summary.error.code, len(lab.model.requests)) == ("turn_limit", 3)
    assert "--max-turns" in summary.error.message


def test_agent_types_set_the_instructions_tools_and_model(lab):
    settings = "name: reviewer\r\ndescription: Use when: asked\r\ntools: Read, Grep, Bash\r\nmodel: claude-haiku-4-5\r\neffort: high"
    lab.workspace.write(".claude/agents/deep/any name.md", f"\ufeff---\r\n{settings}\r\n---\r\nYou review.\r\n")
    lab.run(
        "await agent('a', { agentType: 'reviewer', disallowedTools: ['Bash'] }); await agent('b', { model: 'opus', effort: 'max' })"
    )
    reviewer, plain = lab.model.requests
    assert (list(reviewer.tools), reviewer.body["model"]) == (["Read", "Grep"], "claude-haiku-4-5")
    assert "You review." in reviewer.system
    assert (plain.body["model"], plain.body["output_config"]) == ("claude-opus-5-6", {"effort": "max"})


@pytest.mark.parametrize("permissions", ["workspace-write", "full-access"])
def test_explore_cannot_write(lab, permissions):
    lab.model.answer = turns(use("Bash", command="touch made"), echo)
    summary = lab.run("return await agent('a', { agentType: 'Explore' })", permissions=permissions)
    assert "Read-only file system" in summary.result
    assert "Write" not in lab.model.requests[0].tools


def test_usage_is_priced_by_call_phase_and_model(lab):
    cached = {"input_tokens": 1000, "cache_read_input_tokens": 10_000, "cache_creation_input_tokens": 2000}
    lab.model.answer = turns(say("ok", tokens=700, usage=cached))
    summary = lab.run(
        "phase('Known'); await agent('a', { model: 'claude-haiku-4-5' }); phase('New'); await agent('b', { model: 'claude-haiku-9' }); return budget.spent()"
    )
    known, new = (phase.usage for phase in summary.phases)
    assert (summary.result, known.cost_usd, known.cost_estimated) == (1400, 0.001 + 0.001 + 0.0025 + 0.0035, False)
    assert (new.cost_estimated, new.cost_usd >= known.cost_usd) == (True, True)
    assert [model.usage for model in summary.models] == [known, new]
    events = lab.events(summary.run_id)
    assert [event["usage"]["cost_usd"] for event in events if event["type"] == "call_ended"] == [
        known.cost_usd,
        new.cost_usd,
    ]
    assert any("claude-haiku-9 has no known price" in event.get("message", "") for event in events)


def test_large_prompts_and_results_pass(lab):
    lab.model.answer = lambda request: say(request.prompt * 2)
    assert lab.run("return await agent(args)", args="x" * 1_500_000).result == "x" * 3_000_000
