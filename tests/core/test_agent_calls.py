from dataclasses import replace

import pytest

from perdure.model.calls import Hold, Outcome
from perdure.model.inputs import Pause, Skip, Stop, Unpause
from perdure.model.plan import AgentType
from support.simulation import World, failure, plan_for, play, result_of, succeed

REVIEWER = AgentType("reviewer", model="haiku", effort="low", isolated=True)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("{ model: undefined, effort: null, mine: 1 }", ("default-model", "high", False)),
        ("{ agentType: 'reviewer' }", ("claude-haiku", "low", True)),
        ("{ agentType: 'plugin:reviewer', model: 'own', effort: 'max' }", ("own", "max", True)),
        ("{ agentType: 'reviewer', model: 'inherit' }", ("default-model", "low", True)),
        (
            "{ provider: 'anthropic', model: 'haiku', reasoningLevel: 'medium', isolation: 'worktree' }",
            ("claude-haiku", "medium", True),
        ),
    ],
)
def test_the_call_beats_the_agent_file_which_beats_the_run(options, expected):
    task = play(f"await agent('a', {options})", agent_types=[REVIEWER], effort="high").calls[0].task
    assert (task.model, task.effort, task.isolated) == expected


def test_bbs_names_for_options_are_understood():
    call = play("phase('P'); await agent('a', { title: 'T', outputSchema: { type: 'object' } })").calls[0]
    assert (call.label, call.phase, call.task.schema) == ("T", "P", {"type": "object"})


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("'a', { agentType: 'nobody' }", "unknown_agent_type"),
        ("'a', { provider: 'anthropic' }", "invalid_option"),
        ("'a', { provider: 'other', model: 'm', reasoningLevel: 'low' }", "unknown_provider"),
        ("'a', { model: 5 }", "invalid_option"),
        ("'a', { disallowedTools: 'Bash' }", "invalid_option"),
        ("'x'.repeat((16 << 20) + 1)", "prompt_limit"),
    ],
)
def test_a_bad_call_throws_before_any_request_and_is_recorded(arguments, code):
    world = play(f"return await agent({arguments}).catch(e => e instanceof Error && e.code)")
    assert (world.summary.result, world.calls) == (code, [])
    assert (world.summary.status, world.summary.failures[0].code) == ("degraded", code)


@pytest.mark.parametrize(
    ("code", "dialect", "expected"),
    [
        ("refusal", "claude", None),
        ("provider_rejected", "claude", None),
        ("refusal", "bb", "refusal"),
        ("schema_tries", "claude", "schema_tries"),
    ],
)
def test_a_failure_gives_null_or_throws(code, dialect, expected):
    assert (
        result_of("return await agent('a').catch(e => e.code)", answer=lambda _: failure(code), dialect=dialect)
        == expected
    )


@pytest.mark.parametrize(("second", "status"), [("same", "completed"), ("other", "degraded")])
def test_only_a_later_equal_call_makes_a_failure_good(second, status):
    body = f"await parallel([() => agent('same')]); await agent('{second}', {{ label: 'again' }})"
    summary = play(body, answer=lambda call: failure("schema_tries") if call.id.number == 1 else succeed("")).summary
    assert (summary.status, summary.calls.failed) == (status, 1)


def test_the_agent_limit_throws_and_names_its_flag():
    world = play("return await parallel([1, 2, 3].map(n => () => agent('a').catch(e => e.message)))", max_agents=2)
    assert (len(world.calls), world.summary.status) == (2, "degraded")
    assert "--max-agents" in world.summary.result[2]


def test_a_loop_that_swallows_the_agent_limit_still_ends():
    assert play("for (;;) await parallel([() => agent('a')])", max_agents=3).summary.error.code == "agent_limit"


def test_the_item_limit_follows_the_agent_limit():
    body = "return await parallel(Array(4097).fill(() => 1)).then(all => all.length, e => e.code)"
    assert (result_of(body), result_of(body, max_agents=5000)) == ("item_limit", 4097)


def test_a_skipped_call_gives_null_and_degrades_nothing():
    world = World(plan_for("return await parallel(['a', 'b', 'c'].map(p => () => agent(p)))", concurrency=1))
    world.send(Skip(1))
    world.send(Skip(3))
    summary = world.finish()
    assert (summary.status, summary.result, summary.calls.skipped) == ("completed", [None, "<b>", None], 2)


def test_a_pause_starts_nothing_until_it_is_lifted():
    world = World(plan_for("return await agent('a') + await agent('b')"))
    world.send(Pause())
    world.step()
    assert (world.run.summary().status, world.open) == ("paused", [])
    world.send(Unpause(max_cost=9))
    assert (world.finish().result, world.calls[1].controls.max_cost) == ("<a><b>", 9)


def test_a_hold_from_before_an_unpause_does_not_pause_the_run_again():
    answers = [Outcome("held", hold=Hold("max_cost", "too dear"))] * 2
    world = World(
        plan_for("await parallel([() => agent('a'), () => agent('b')])"),
        answer=lambda _: answers.pop() if answers else succeed(""),
    )
    world.step()
    assert world.run.summary().reason == "too dear"
    world.send(Unpause(max_cost=9))
    assert world.finish().status == "completed"


def test_unpause_cannot_pass_the_workers_ceiling():
    world = World(replace(plan_for("await agent('a')", max_cost=1), cost_ceiling=5))
    world.send(Unpause(max_cost=1e6))
    assert world.run.controls.max_cost == 5


def test_a_stop_waits_for_the_running_calls_to_be_revoked():
    world = World(plan_for("await parallel(Array(5).fill(() => agent('a')))", concurrency=2))
    world.send(Stop())
    assert [command.effect.numbers for command in world.open] == [(1, 2)]
    summary = world.finish()
    assert (summary.status, summary.calls.cancelled, len(world.calls)) == ("stopped", 5, 2)


def test_long_lists_are_cut_and_counted():
    summary = play("await parallel(Array(60).fill(() => agent('a')))", answer=lambda _: failure("refusal")).summary
    assert (len(summary.failures), summary.totals["failures"]) == (50, 60)
