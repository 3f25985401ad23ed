"""The prompt cache, under a model that bills by the documented rules."""

import json

import pytest

from perdure.agent.conversation import Conversation
from perdure.agent.prices import Prices
from perdure.model.calls import Usage
from perdure.model.entries import ModelReply, Opening, ToolResult
from support.billing import Billing
from support.lab import cached_only
from support.model import Reply, fail, say, tool_call, turns, use

EIGHT = "await parallel(Array.from({ length: 8 }, (_, n) => () => agent('job ' + n)))"


@cached_only
def test_siblings_read_the_prefix_that_the_first_of_them_wrote(lab):
    lab.workspace.write("CLAUDE.md", "Use tabs.\n" * 1000)
    lab.model.answer = billing = Billing(turns(say("ok")), first_token_seconds=1)
    summary = lab.run(EIGHT, model="claude-sonnet-5")
    assert sorted(charge.read > 3000 for _, charge in billing.lines) == [False] + [True] * 7
    assert summary.usage.cost_usd == pytest.approx(billing.total.dollars)


@cached_only
def test_siblings_go_on_if_the_first_fails(lab):
    lab.workspace.write("CLAUDE.md", "Use spaces.\n" * 1000)
    lab.model.answer = lambda _: fail(400) if len(lab.model.requests) == 1 else say("ok")
    assert lab.run(EIGHT).calls.succeeded == 7


@cached_only
def test_a_turn_of_many_blocks_reads_the_turn_before(lab):
    many = [block for _ in range(15) for block in ({"type": "thinking"}, tool_call("Glob", {"pattern": "*"}))]
    lab.model.answer = billing = Billing(turns(Reply(many, stop="tool_use"), say("ok")))
    lab.run("await agent('long '.repeat(2000))", model="claude-sonnet-5")
    (_, first), (_, second) = billing.lines
    assert second.read == first.prompt


@cached_only
def test_compaction_reads_the_cache_and_comes_before_the_price_steps_up(lab):
    def answer(request):
        if "call no tool" in json.dumps(request.body["messages"][-1]):
            return say("NOTES")
        return say("done") if "NOTES" in json.dumps(request.body["messages"][0]) else use("Bash", command="seq 5000")

    lab.model.answer = billing = Billing(answer)
    summary = lab.run("return await agent('a')", model="claude-haiku-5-5")
    *_, (_, before), (_, compaction), _ = billing.lines
    assert (summary.result, compaction.read, compaction.written) == ("done", before.prompt, 0)
    assert 75_000 < max(charge.prompt for _, charge in billing.lines) <= 100_000
    assert summary.usage.cost_usd == pytest.approx(billing.total.dollars)


@cached_only
def test_a_task_that_is_itself_past_the_step_is_not_compacted(lab):
    lab.model.answer = billing = Billing(turns(*[use("Glob", pattern=each) for each in "ab"], say("done")))
    assert lab.run("return await agent('word '.repeat(90000))", model="claude-haiku-5-5").result == "done"
    assert len(billing.lines) == 3


@pytest.mark.parametrize(("seconds", "is_long"), [(100, False), (130, True)])
def test_a_slow_tool_calls_for_the_cache_of_an_hour(seconds, is_long):
    call = tool_call("Bash", {})
    entries = [Opening("id", "a", "m", "p", 1, at=0), ModelReply([call], "tool_use", Usage(), at=500)]
    assert Conversation([*entries, ToolResult(call["id"], "", at=500 + seconds)]).has_long_pauses == is_long


def test_the_cache_of_an_hour_is_written_at_twice_the_input_price():
    usage = Usage(cache_write_tokens=1_000_000)
    assert Prices({}).priced("claude-haiku-4-5", usage, hour_cache_tokens=1_000_000).cost_usd == 2
