"""perdure.unit, and the smaller members and options that a migration needs."""

import os
import signal

import pytest

from perdure.testing import run_script
from support.lab import cached_only, script, until
from support.model import say, turns, use
from support.units import HELPERS, run

EVERYTHING = """
    const worktree = perdure.worktree({ key: 'a', attempt: [1] })
    const { tests } = await perdure.exec('false', { worktree: perdure.worktree({ scratch: true }), junit: 'r.xml', reuse: false })
    await agent('one', { worktree, thread: 't' }); await agent('two', { worktree, thread: 't' })
    const { files } = await perdure.diff(worktree, { label: 'diff' })
    const { check } = await perdure.merge(worktree, { check: 'false', junit: 'r.xml' })
    perdure.unit('a', { state: 'merged' })
    const listed = (await perdure.merged({ details: true })).map(unit => unit.files)
    return { tests, files, regressions: check.regressions, listed, dropped: await perdure.drop(['a']), stub: perdure.stub }"""
NO_TESTS = {"passed": 0, "failed": 0, "skipped": 0, "error": None}


def test_failed_units_degrade_a_run_and_a_resume_gives_only_them_fresh_trees(lab):
    lab.workspace.commit(a="")
    lab.model.answer = turns(use("Bash", command="echo x >> notes"), say("done"))
    body = """return await parallel(Object.entries(args).map(([key, state]) => async () => {
        const worktree = perdure.worktree({ key })
        perdure.unit(key, { state: 'working' })
        await agent(key, { worktree, thread: key })
        perdure.unit(key, { state, note: 'why' })
        return (await perdure.diff(worktree)).files[0].added }))"""
    states = {"a": "failed", "b": "blocked", "c": "todo"}
    first = run(lab, body, args=states)
    assert (first.status, first.units) == ("degraded", {"todo": 1, "failed": 1, "blocked": 1})
    second = lab.resume(first, args=states | {"b": "todo"})
    assert (second.result, sorted(lab.model.prompts)) == ([1, 1, 1], ["a", "b"])
    third = lab.resume(second, args=dict.fromkeys(states, "todo"))
    assert (third.status, third.result, lab.model.prompts) == ("completed", [1, 1, 1], ["a"])


@cached_only
def test_events_name_a_calls_unit_and_its_bad_news(lab):
    lab.workspace.commit(a="")
    body = "await perdure.exec('exit 3'); await unit('u', 'touch b', 'false')"
    for summary in (first := run(lab, body), lab.resume(first)):
        events = lab.events(summary.run_id)
        assert [each.get("unit") for each in events if each["type"] == "call_queued"] == [None, "u", "u"]
        ended = [(each["status"], each.get("problem")) for each in events if each["type"] == "call_ended"]
        assert ended == [("succeeded", "exit 3"), ("succeeded", None), ("succeeded", "check failed")]


@cached_only
def test_a_scratch_tree_is_fresh_in_each_run_and_an_attempt_for_each_value(lab):
    lab.workspace.commit(a="")
    body = """const count = (options, n) => sh(perdure.worktree({ key: 'u', ...options }), `echo >> a; wc -l < a # ${n}`)
        const refused = (await merge(perdure.worktree({ scratch: true }))).error
        return [await count({ scratch: true }, args.n), await count({ attempt: args.attempt }, args.n), refused]"""
    first = run(lab, body, args={"n": 1, "attempt": {"x": 1}})
    assert (len(first.trees), "cannot be merged" in first.result[2]) == (1, True)
    second = lab.resume(first, args={"n": 2, "attempt": {"x": 1}})
    third = lab.resume(second, args={"n": 3, "attempt": {"x": 2}})
    assert [each.result[:2] for each in (first, second, third)] == [["1", "1"], ["1", "2"], ["1", "1"]]


@pytest.mark.ci_only
@cached_only
def test_calls_without_reuse_run_again_on_a_resume_and_not_after_a_kill(lab):
    body = """const { stdout } = await perdure.exec('echo x >> count; cat count', { reuse: false })
        if (!perdure.lastCheckpoint) perdure.checkpoint({ first: stdout })
        perdure.unit('u', { state: 'working' })
        const answer = await perdure.ask('?', { reuse: false })
        perdure.unit('u', { state: 'unchanged' })
        return [stdout.length / 2, answer, perdure.lastCheckpoint, perdure.usage().maxCostUsd, perdure.unattended]"""
    run_id = lab.start(body, allow_exec=True, max_cost=7)
    for count in (1, 2, 3):
        until(lambda run_id=run_id: lab.status(run_id).questions)
        if count == 2:
            os.kill(lab.pid("worker"), signal.SIGKILL)
        lab.call(run_id, "answer", value=f"answer {count}")
        summary = lab.wait(run_id)
        assert summary.result == [count, f"answer {count}", {"first": "x\n"} if count > 1 else None, 7, False]
        assert summary.units == {"unchanged": 1}
        run_id = lab.call(run_id, "resume").id if count < 3 else None


@cached_only
def test_a_stub_run_has_every_call_and_leaves_the_repository_alone(lab):
    lab.workspace.commit(a="")
    before, summary = lab.workspace.git("for-each-ref"), run(lab, EVERYTHING, stub=True)
    assert summary.result == {
        "tests": NO_TESTS,
        "files": [],
        "regressions": [],
        "listed": [],
        "dropped": [],
        "stub": True,
    }
    assert (summary.status, lab.workspace.git("for-each-ref"), lab.model.requests) == ("completed", before, [])


def test_a_users_test_has_every_call_and_a_simulated_branch():
    files = [{"path": "a", "status": "added", "from": None, "added": 1, "removed": 0}]
    played = run_script(script=script(EVERYTHING), answers={"diff": {"files": files}})
    assert (played.status, played.result["listed"], played.result["dropped"]) == ("completed", [files], ["a"])


def test_a_refusal_names_no_line():
    error = run_script(script=script("await null; perdure.refuse('Give files.')")).error
    assert (error.code, error.message, error.file, error.line) == ("invalid_args", "Give files.", None, None)


@pytest.mark.parametrize(
    "call",
    [
        "perdure.unit('a', { state: 'done' })",
        "perdure.unit(null, { state: 'todo' })",
        "perdure.drop('a')",
        "perdure.diff()",
        "perdure.exec('true', { junit: 'r.xml' })",
        "perdure.exec('true', { junit: '../r.xml', worktree: perdure.worktree() })",
        "perdure.merge(perdure.worktree(), { junit: 'r.xml' })",
    ],
)
def test_a_bad_option_is_refused(call):
    assert run_script(script=script(HELPERS + f"await {call}")).error.code == "invalid_option"
