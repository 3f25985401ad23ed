"""perdure.* on the core alone."""

import pytest

from perdure.model.calls import ExecTask, MergeTask, Outcome, Usage
from perdure.model.inputs import Answered, Stop
from support.simulation import World, plan_for, play, result_of, succeed


def anything(_call):
    return succeed({"merged": True})


@pytest.mark.parametrize(
    ("call", "options", "code"),
    [
        ("perdure.exec('true')", {}, "no_grant"),
        ("perdure.merge(perdure.worktree(), { check: 'true' })", {}, "no_grant"),
        ("agent('a', { worktree: perdure.worktree({ setup: 'true' }) })", {}, "no_grant"),
        ("perdure.merge(perdure.worktree())", {"permissions": "read-only"}, "no_grant"),
        ("perdure.exec([])", {"allow_exec": True}, "invalid_option"),
        ("perdure.exec(['echo', {}])", {"allow_exec": True}, "invalid_option"),
        ("perdure.exec('true', { timeoutMs: -1 })", {"allow_exec": True}, "invalid_option"),
        ("perdure.merge()", {}, "invalid_option"),
        ("agent('a', { worktree: { worktree: 'forged' } })", {}, "invalid_option"),
        ("perdure.ask('')", {}, "invalid_option"),
    ],
)
def test_a_bad_call_throws_with_a_code_and_reaches_no_worker(call, options, code):
    world = play(f"return await {call}.catch(error => error.code)", **options)
    assert (world.summary.result, world.calls) == (code, [])


def test_a_tree_cannot_be_merged_while_it_is_in_use():
    body = "const worktree = perdure.worktree(); agent('a', { worktree }); return await perdure.merge(worktree).catch(e => e.code)"
    assert result_of(body) == "worktree_busy"


def test_commands_have_slots_of_their_own():
    body = "await parallel([...'abcde'].flatMap(x => [() => agent(x), () => perdure.exec(x)]))"
    world = World(plan_for(body, allow_exec=True, concurrency=1, exec_concurrency=3))
    assert sorted(isinstance(call.task, ExecTask) for call in world.calls) == [False, True, True, True]


@pytest.mark.parametrize("seed", range(20))
def test_the_trees_alive_at_once_are_bounded_in_any_order(seed):
    body = """await pipeline(Array.from({ length: 40 }, (_, key) => perdure.worktree({ key })),
        worktree => agent('a', { worktree }), (_, worktree) => perdure.merge(worktree))"""
    world, alive, most = World(plan_for(body, concurrency=3), answer=anything, seed=seed), set(), 0
    while not world.run.has_ended:
        started = {call.tree.name for call in world.calls}
        merging = {call.tree.name for call in world.calls if isinstance(call.task, MergeTask)}
        alive = started - merging | {call.tree.name for call in world.open if hasattr(call, "tree")}
        most = max(most, len(alive))
        world.step()
    assert (3 <= most <= 6, len(world.calls)) == (True, 80)
    assert world.rebuilt(len(world.log)).summary() == world.run.summary()


def test_a_question_holds_no_slot_and_other_branches_go_on():
    world = World(plan_for("return await Promise.all([perdure.ask('?'), agent('a')])", concurrency=1))
    assert (world.run.summary().status, world.prompts) == ("running", ["a"])
    world.step()
    assert world.run.summary().status == "waiting"
    world.send(Answered(1, "yes"))
    assert world.finish().result == ["yes", "<a>"]


def test_with_nobody_there_a_question_takes_its_default_or_fails_the_run_with_its_checkpoint():
    summary = play(
        "perdure.checkpoint(await perdure.ask('a', { default: 1 })); await perdure.ask('b')", unattended=True
    ).summary
    assert (summary.status, summary.error.code, summary.checkpoint) == ("failed", "unanswered", 1)


def test_a_stub_run_asks_nobody():
    assert result_of(
        "return [await perdure.ask('a', { default: 0 }), await perdure.ask('b', { schema: { type: 'boolean' } })]",
        stub=True,
    ) == [0, True]


def test_a_stopped_run_delivers_its_last_checkpoint():
    world = World(plan_for("perdure.checkpoint(1); perdure.checkpoint({ done: 2 }); await agent('a')"))
    world.send(Stop())
    assert world.finish().checkpoint == {"done": 2}


def test_usage_is_as_of_the_last_settled_call():
    body = """const sleep = () => new Promise(done => setTimeout(done, 5000))
        await sleep(); await agent('a'); await sleep(); return perdure.usage()"""
    assert result_of(body, answer=lambda call: Outcome("succeeded", usage=Usage(cost_usd=0.5))) == {
        "costUsd": 0.5,
        "elapsedMs": 5000,
    }


def test_a_script_that_needs_many_trees_twice_over_does_not_stall():
    body = """const trees = Array.from({ length: 9 }, () => perdure.worktree())
        return (await parallel(['lint', 'test'].flatMap(job => trees.map(worktree => () => agent(job, { worktree }))))).length"""
    assert result_of(body, concurrency=1) == 18
