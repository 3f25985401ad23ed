"""Replies that are cut, empty or repetitive, and those of gateways and small models."""

import json

import pytest

from perdure.agent.limits import TokenLimits
from support.lab import cached_only, until
from support.model import Reply, echo, fail, page, say, tool_call, turns, use


@cached_only
def test_a_cut_reply_goes_back_unchanged_and_none_of_its_calls_runs(lab):
    calls = [tool_call("Bash", {"command": "touch a"}), {"type": "thinking"}, tool_call("Bash", '{"command": "touch b')]
    lab.model.answer = turns(Reply([{"type": "text", "text": "First"}, *calls], stop="max_tokens"), say("done"))
    assert lab.run("return await agent('a')").result == "done"
    after = lab.model.requests[1]
    sent = [block["type"] for block in after.body["messages"][1]["content"]]
    assert sent == ["thinking", "text", "tool_use", "thinking", "tool_use"]
    assert ([result["is_error"] for result in after.results], list(lab.workspace.path.iterdir())) == ([True] * 2, [])


@cached_only
def test_notes_between_tool_calls_are_kept(lab):
    noted = Reply([tool_call("Glob", {"pattern": "*"})], stop="tool_use", notes="I will look for the tests.")
    lab.model.answer = turns(noted, say("done"))
    summary = lab.run("return await agent('a')")
    assert "I will look for the tests." in lab.cli("show", summary.run_id, "1").stdout


@cached_only
@pytest.mark.parametrize("stop", ["end_turn", "tool_calls"])
def test_tool_calls_run_whatever_their_ids_and_stop_reason(lab, stop):
    def calls(*ids):
        return Reply([tool_call("Bash", {"command": "echo x >> log"}) | {"id": each} for each in ids], stop=stop)

    lab.model.answer = turns(
        calls("call_0", "call_0"), calls("call_0", "", "functions.Bash:0"), say("done", stop="stop")
    )
    assert (lab.run("return await agent('a')").result, lab.workspace.read("log")) == ("done", "x\n" * 5)


@cached_only
def test_a_whole_message_without_usage_is_taken_and_its_cost_estimated(lab):
    message = {"type": "message", "content": [{"type": "text", "text": "whole"}], "stop_reason": "end_turn"}
    lab.model.answer = turns(page(200, message, "application/json"))
    summary = lab.run("return await agent('a', { model: 'haiku' })")
    assert (summary.result, summary.usage.cost_estimated, summary.usage.cost_usd > 0) == ("whole", True, True)


@cached_only
def test_input_that_a_server_does_not_report_is_estimated(lab):
    lab.model.answer = turns(say("ok", usage={"input_tokens": 0}))
    usage = lab.run("await agent('a', { model: 'haiku' })").usage
    assert (usage.input_tokens > lab.model.requests[0].size / 4, usage.output_tokens) == (True, 10)


@cached_only
def test_a_few_server_errors_discard_no_conversation_and_fail_no_summary(lab):
    replies = iter([use("Glob", pattern="*"), *[fail(500)] * 4, fail(400, "prompt is too long"), *[fail(500)] * 4])
    lab.model.answer = lambda _: next(replies, say("done"))
    assert lab.run("return await agent('a')").result == "done"
    assert [bool(request.tools) for request in lab.model.requests] == [True] * 6 + [False] * 5 + [True]


@cached_only
def test_an_empty_reply_gets_one_reminder(lab):
    lab.model.answer = lambda request: say("answer") if (request.prompt, request.turn) == ("a", 1) else say(" ")
    summary = lab.run("return [await agent('a'), await agent('b')]")
    assert (summary.result, len(lab.model.requests)) == (["answer", " "], 4)
    assert sum("empty answer" in event.get("message", "") for event in lab.events(summary.run_id)) == 1


@cached_only
def test_an_agent_that_repeats_a_failing_call_is_told_and_then_fails_and_a_resume_tries_again(lab):
    lab.model.answer = lambda _: use("Read", file_path="missing")
    summary = lab.run("return await agent('a')")
    assert (summary.error.code, "Read 6 times" in summary.error.message) == ("stuck", True)
    assert ["same call" in json.dumps(request.body) for request in lab.model.requests] == [False] * 3 + [True] * 3
    lab.model.answer = lambda request: use("Read", file_path="missing") if request.turn < 8 else say("done")
    assert lab.resume(summary).result == "done"


@cached_only
@pytest.mark.parametrize("command", ["sleep 0.01; false", "echo x >> log; cat log; false", "true"])
def test_an_agent_that_waits_or_gets_on_is_not_stuck(lab, command):
    lab.model.answer = lambda request: use("Bash", command=command) if request.turn < 7 else say("done")
    assert lab.run("return await agent('a')").result == "done"


def test_an_agent_ends_at_its_timeout_and_a_resume_continues_it(lab):
    lab.model.answer = turns(use("Bash", command="echo once >> log; cat log"), lab.model.hold)
    summary = lab.run("return await agent('a', { timeoutMs: 4000 })")
    assert (summary.error.code, summary.usage.lost_requests) == ("agent_timeout", 1)
    lab.model.answer = turns(None, echo)
    assert lab.resume(summary).result == "once"


@cached_only
def test_time_paused_does_not_count_towards_a_timeout(lab):
    lab.model.answer = turns(lambda request: lab.model.hold(request) and use("Glob", pattern="*"), say("done"))
    run_id = lab.start("return await agent('a', { timeoutMs: 5000 })")
    until(lambda: lab.model.requests)
    lab.call(run_id, "pause")
    lab.model.release.set()
    lab.run("await new Promise(go => setTimeout(go, 5500))")
    lab.call(run_id, "unpause")
    assert lab.wait(run_id).result == "done"


@pytest.mark.parametrize(
    ("said", "context", "output"),
    [
        ("400 error: maximum context length is 32768 tokens and your request has 1500 input tokens", 32768, 32000),
        ("400 error: input length and `max_tokens` exceed context limit: 3000 + 32000 > 16384", 16384, 32000),
        ("400 error: prompt is too long: 9000 tokens > 8,192 maximum", 8192, 32000),
        ("500 error: request (9000 tokens) exceeds the available context size (4096 tokens)", 4096, 32000),
        ("400 error: max_tokens: 32000 > 8192, which is the most for small-2048-v2", 200_000, 8192),
        ("400 error: The maximum tokens you requested exceeds the model limit of 4096", 200_000, 4096),
        ("400 error: the context window of 100000 is full", 200_000, 32000),  # which this request cannot have done
        ("422 error: inputs tokens + max_new_tokens must be <= 32768. Given: 1500 inputs tokens", 32768, 32000),
        ("400 error: your max_tokens is 32000, but you can only afford 1200", 200_000, 32000),
        ("400 error: line 4096 is blocked", 200_000, 32000),
    ],
)
def test_limits_are_learnt_from_errors(said, context, output):
    limits = TokenLimits(200_000, 32_000)
    assert limits.learn(said, 9000, 32_000) == ((context, output) != (200_000, 32_000))
    assert limits == TokenLimits(context, output)


def small_model(refusal):
    """It has room for 8,192 tokens, counting max_tokens, and makes six calls with long outputs."""
    done = []

    def answer(request):
        if (tokens := request.size // 4) + request.body["max_tokens"] > 8192:
            return refusal
        usage = {"input_tokens": tokens}
        if not request.tools or "call no tool" in json.dumps(request.body["messages"][-1]):
            return say("NOTES", usage=usage)
        if len(done) == 6:
            return say("finished", usage=usage)
        done.append(request)
        return Reply([tool_call("Bash", {"command": "seq 1500"})], stop="tool_use", usage=usage)

    return answer


@cached_only
@pytest.mark.parametrize(
    ("model", "refusal"),
    [
        ("states-it", fail(400, "This model's maximum context length is 8192 tokens.")),
        ("hints-at-it", page(400, {"message": "Input is too long for requested model."}, "application/json")),
    ],
)
def test_a_small_model_works(lab, model, refusal):
    lab.model.answer = small_model(refusal)
    assert lab.run("return await agent('a')", model=model).result == "finished"


@cached_only
def test_limits_in_the_configuration_spare_the_errors(lab):
    lab.home.config_file.write_text("[limits.configured]\ncontext = 8192\noutput = 1000\n")
    lab.model.answer = small_model(fail(400, "no"))
    assert lab.run("return await agent('a')", model="configured").result == "finished"
    assert {(request.body["max_tokens"], request.reply.status) for request in lab.model.requests} == {(1000, 200)}


@cached_only
@pytest.mark.parametrize("refusal", [fail(400, "nope"), fail(500, "slot unavailable")], ids=["400", "500"])
def test_an_overflow_in_any_words_is_cured_by_compaction(lab, refusal):
    def answer(request):
        if "NOTES" in json.dumps(request.body["messages"]):
            return say("finished")
        return turns(use("Glob", pattern="*"), refusal)(request) if request.tools else say("NOTES")

    lab.model.answer = answer
    assert lab.run("return await agent('a')").result == "finished"


@cached_only
def test_a_rejection_that_compaction_does_not_cure_fails_the_call_in_its_own_words(lab):
    first = use("Bash", command="echo forbidden-$((6 * 7))")
    lab.model.answer = lambda request: fail(403, "blocked") if "forbidden-42" in json.dumps(request.body) else first
    summary = lab.run("return [await agent('a')]")
    assert (summary.result, "blocked" in summary.failures[0].message) == ([None], True)
