"""`perdure.continueWith`: the script starts afresh, and the run goes on."""

import os
import signal
from dataclasses import replace

import pytest

from perdure.common.values import decode, encode
from perdure.model.calls import Earlier
from perdure.model.events import ScriptRestarted
from perdure.model.inputs import EffectDone
from perdure.model.plan import PlanFlag
from perdure.replay.core.run import Run
from perdure.replay.core.totals import Totals
from perdure.testing import run_script
from support.lab import cached_only, script, until
from support.model import say
from support.simulation import World, plan_for

LOOP = """
    globalThis.seen = (globalThis.seen ?? 0) + 1
    const said = await agent(`round ${args.round}`, { thread: 't' })
    perdure.unit(`u${args.round}`, { state: 'unchanged' })
    perdure.checkpoint([...(perdure.lastCheckpoint ?? []), args.round])
    if (args.round === args.stopAt) await perdure.ask('Go on?')
    if (args.round < args.last) await perdure.continueWith({ ...args, round: args.round + 1 })
    return { seen, said, calls: budget().agentCalls, spent: budget.spent() }"""


def test_totals_numbers_and_units_carry_over_and_globals_and_threads_do_not(lab):
    lab.home.config_file.write_text("history_events = 60\n")
    summary = lab.run(LOOP, args={"round": 1, "last": 8}, timeout=600)
    assert (summary.status, summary.result) == ("completed", {"seen": 1, "said": "ok", "calls": 8, "spent": 80})
    assert (summary.calls.succeeded, summary.units, summary.checkpoint) == (8, {"unchanged": 8}, [*range(1, 9)])
    assert [len(request.body["messages"]) for request in lab.model.requests] == [1] * 8
    assert [event["call"] for event in lab.events(summary.run_id) if event["type"] == "call_ended"] == [*range(1, 9)]


@cached_only
def test_a_killed_run_goes_on_and_a_resume_starts_from_the_last_args(lab):
    lab.home.config_file.write_text("history_events = 60\n")
    run_id = lab.start(LOOP, args={"round": 1, "last": 7, "stopAt": 6})
    until(lambda: len(lab.model.requests) > 3)
    os.kill(lab.pid("worker"), signal.SIGKILL)
    until(lambda: lab.status(run_id).questions)
    lab.call(run_id, "stop")
    assert sorted(set(lab.model.prompts)) == [f"round {n}" for n in range(1, 7)]
    lab.model.requests.clear()
    resumed = lab.json("resume", run_id, "--arg", "stopAt=0")
    assert (resumed["status"], resumed["calls"]["reused"], lab.model.prompts) == ("completed", 1, ["round 7"])


@cached_only
def test_a_resume_reuses_no_call_from_before_the_last_restart(lab):
    body = "if (!args) { await agent('same'); await perdure.continueWith(1) }; await perdure.ask('Go?'); return agent('same')"
    run_id = lab.start(body)
    until(lambda: lab.status(run_id).questions)
    stopped, lab.model.answer = lab.call(run_id, "stop"), lambda _: say("later")
    assert lab.resume(stopped, body.replace("await perdure.ask('Go?');", "")).result == "later"


@cached_only
def test_a_keyed_worktree_keeps_its_files_and_the_others_are_fresh(lab):
    lab.workspace.commit(a="a")
    body = """
        const trees = [{ key: 'k' }, {}, { scratch: true }].map(perdure.worktree), lines = []
        for (const worktree of trees) lines.push(+(await perdure.exec('echo x >> f; wc -l < f', { worktree })).stdout)
        return args ? [lines, (await perdure.merge(trees[0])).merged, await perdure.merged()] : perdure.continueWith(1)"""
    summary = lab.run(body, allow_exec=True)
    assert (summary.result, [tree.key for tree in summary.trees]) == ([[2, 1, 1], True, ["k"]], [None, None])


@cached_only
def test_the_deadline_holds_for_a_script_that_only_continues(lab):
    assert lab.run("perdure.continueWith()", timeout=1).error.code == "timeout"


ENDINGS = {
    "agent('open'); perdure.continueWith(1)": ("failed", "calls_open"),
    "perdure.ask('Open?'); perdure.continueWith(1)": ("failed", "calls_open"),
    "await agent('again'); await perdure.continueWith(1)": ("failed", "agent_limit"),
    "await perdure.continueWith('text')": ("failed", "invalid_args"),
    "if (!args) { setTimeout(() => {}, 1e9); await perdure.continueWith(1) }": ("completed", None),
    "if (!args) { await parallel([() => null.x]); await perdure.continueWith(1) }": ("degraded", None),
    "if (!args) { perdure.unit('a', { state: 'failed' }); await perdure.continueWith(1) }": ("degraded", None),
}


@pytest.mark.parametrize("body", ENDINGS)
def test_open_calls_refuse_it_and_ceilings_and_failures_outlast_it(body):
    run = run_script(script=script(body, inputSchema={"type": "number"}), args=0, max_agents=3)
    assert (run.summary.status, run.summary.error and run.summary.error.code) == ENDINGS[body]


def test_a_run_rebuilt_just_after_a_restart_commands_what_the_live_one_does():
    world = World(replace(plan_for("if (args) await agent('a'); else perdure.continueWith(1)"), flags=tuple(PlanFlag)))
    rebuilt = Run(world.plan, carried=decode(encode(world.run.carried), Totals))
    [waiting] = rebuilt.open_commands()
    assert world.run.open_commands() == [waiting]
    assert rebuilt.apply(EffectDone(waiting.id), 1.0) == world.run.apply(EffectDone(waiting.id), 1.0)


@cached_only
def test_a_restart_keeps_the_history_short(lab):
    summary = lab.run("if (args < 100) await perdure.continueWith(args + 1)", args=0)
    described = lab.temporal(lambda client: client.get_workflow_handle(summary.run_id).describe())
    assert (summary.status, described.history_length < 350) == ("completed", True)


ITEMS = {
    "equal calls": "return agent('Find a bug')",
    "threads": "await agent('Find a bug', { thread: `${n}` }); return agent('Explain it', { thread: `${n}` })",
    "worktrees": "return agent('Fix it', { worktree: perdure.worktree() })",
    "timers": """
        let timer
        const late = new Promise(done => timer = setTimeout(done, 3000, 'late'))
        return Promise.race([late, ...n === 2 ? [] : [agent(`${n}`)]]).finally(() => clearTimeout(timer))""",
}


def in_batches(item, between="if (n % 2) await perdure.continueWith(said)"):
    return f"""
        const said = args ?? [], one = async n => {{ {item} }}
        for (let n = said.length; n < 5; n++) {{ said.push(await one(n)); {between} }}
        return said"""


@cached_only
@pytest.mark.parametrize("item", ITEMS.values(), ids=ITEMS)
def test_a_script_that_is_cut_into_batches_gets_the_same_results_and_so_does_the_next_resume(lab, item):
    lab.workspace.commit(a="a")
    lab.model.answer = lambda request: say(request.id)
    first = lab.run(in_batches(item, between=""))
    second = lab.resume(first, in_batches(f"if (n === 3) throw Error('halfway'); {item}"))
    assert (second.error.message, lab.model.requests) == ("halfway", [])
    third = lab.resume(second, in_batches(item))
    assert (third.result, lab.model.requests) == (first.result, [])


@cached_only
def test_a_keyed_worktree_keeps_its_files_while_a_resume_catches_up(lab):
    lab.workspace.commit(a="a")
    first = lab.run("await agent('never asked for again')", allow_exec=True)
    item = "return (await perdure.exec('echo >> a; wc -l < a', { worktree: perdure.worktree({ key: 'k' }) })).stdout"
    batched = in_batches(item, between="await perdure.continueWith(said)")
    assert lab.resume(first, batched).result == [f"{n}\n" for n in range(1, 6)]


@cached_only
def test_an_edit_to_a_loop_gives_no_later_round_an_old_result(lab):
    body = "if (args === ROUND) return agent('deploy'); await perdure.continueWith(args + 1)"
    resumed = lab.resume(lab.run(body.replace("ROUND", "0"), args=0), body.replace("ROUND", "2"))
    assert (resumed.status, lab.model.prompts) == ("completed", ["deploy"])


def test_a_resume_stops_catching_up_with_calls_that_it_never_makes():
    body = "await parallel(Array(40).fill(() => agent('new'))); if (args < 4) await perdure.continueWith(args + 1)"
    plan = replace(plan_for(body, args_json="0", resume="earlier"), flags=tuple(PlanFlag), reuse_carries_over=True)
    (world := World(plan, earlier=[Earlier("gone#1")])).finish()
    restarts = [each for each in world.events if isinstance(each, ScriptRestarted)]
    assert [each.catching_up for each in restarts] == [True, True, False, False]
