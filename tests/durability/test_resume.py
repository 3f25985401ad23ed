import threading

import pytest

from perdure.common.errors import Refused
from support.lab import cached_only, script, until
from support.model import deliver, echo, fail, say, turns, use

EACH = "return await parallel({}.map(prompt => () => agent(prompt)))"


@pytest.fixture(autouse=True)
def _repeat_prompts(request):
    lab = request.getfixturevalue("lab" if "lab" in request.fixturenames else "own_lab")
    lab.model.answer = lambda request: say(request.prompt.upper())


def test_an_unchanged_pipeline_that_finished_out_of_order_runs_nothing(lab):
    last_is_done = threading.Event()

    def answer(request):
        if request.prompt == "first 0":
            last_is_done.wait(60)
        elif request.prompt.startswith("second 2"):
            last_is_done.set()
        return say(request.prompt.upper())

    lab.model.answer = answer
    first = lab.run("""
        const order = []
        await pipeline([0, 1, 2], n => agent('first ' + n), (_, n) => agent(`second ${n} after ${order.push(n)}`))
        return [order, budget.spent()]""")
    again = lab.resume(first)
    assert first.result[0][0] != 0
    assert (again.result, again.calls.reused, again.usage.cost_usd, lab.model.requests) == (first.result, 6, 0, [])


@pytest.mark.parametrize(
    ("edited", "reuse", "live"),
    [
        ("aXcdefgh", "causal", "X"),
        ("Xabcdefgh", "causal", "X"),
        ("abcdeXgh", "prefix", "Xgh"),
        ("abcdefgha", "causal", "a"),
    ],
)
def test_only_what_changed_runs_live(lab, edited, reuse, live):
    again = lab.resume(lab.run(EACH.format(list("abcdefgh"))), EACH.format(list(edited)), reuse=reuse)
    assert (again.result, sorted(lab.model.prompts)) == (list(edited.upper()), sorted(live))
    reasons = [event["why_live"]["code"] for event in lab.events(again.run_id) if "why_live" in event]
    assert reasons == ["new", "after_change", "after_change"][: len(live)]


def test_one_failure_among_twenty_runs_again(lab):
    lab.model.answer = lambda request: fail(400) if request.prompt == "7" else say("ok")
    first = lab.run(EACH.format([str(n) for n in range(20)]))
    lab.model.answer = turns(say("ok"))
    again = lab.resume(first)
    assert (first.status, again.status, lab.model.prompts, again.live_reasons) == (
        "degraded",
        "completed",
        ["7"],
        {"failed": 1},
    )


@pytest.mark.parametrize(
    ("tool", "live"),
    [
        (use("Write", file_path="a", content=""), ["new edit", "run the tests"]),
        (use("Glob", pattern="*"), ["new edit"]),
    ],
)
def test_a_later_call_runs_again_only_if_an_edited_one_may_have_written(lab, tool, live):
    lab.model.answer = lambda request: turns(tool, say("done"))(request) if "edit" in request.prompt else say("ok")
    body = "await agent('plan'); await agent('{}'); await agent('run the tests')"
    lab.resume(lab.run(body.format("old edit")), body.format("new edit"))
    assert lab.model.prompts == live


def test_labels_are_in_no_key_and_models_and_stubs_are(lab):
    first = lab.run("await agent('a', { label: 'x' }); await agent('b')")
    lab.resume(first, "phase('P'); await agent('a', { label: 'y' }); await agent('b', { model: 'opus' })")
    assert lab.model.prompts == ["b"]
    assert lab.resume(lab.run("return await agent('a')", stub=True), stub=False).result == "A"


def test_a_timer_that_fired_is_not_waited_for_again(lab):
    first = lab.run("await new Promise(done => setTimeout(done, 50)); return await agent('a')")
    again = lab.resume(first)
    fired, started = (
        next(e["at"] for e in lab.events(again.run_id) if e["type"] == kind) for kind in ("timer_fired", "run_started")
    )
    assert (again.result, fired) == ("A", started)


def test_a_resume_that_ends_early_loses_nothing_for_the_next(lab):
    body = "await agent('a'); {}; return await agent('b')"
    broken = lab.resume(lab.run(body.format("")), body.format("typo()"))
    assert (broken.status, lab.resume(broken, body.format("")).result, lab.model.requests) == ("failed", "B", [])


def test_a_call_that_ran_out_of_schema_tries_goes_on_from_its_transcript(lab):
    lab.model.answer = turns(use("Bash", command="echo work >> log"), *[deliver({})] * 5, deliver({"n": 1}))
    first = lab.run("return await agent('a', { schema: { type: 'object', required: ['n'] } })")
    again = lab.resume(first)
    assert (first.error.code, again.result, lab.workspace.read("log")) == ("schema_tries", {"n": 1}, "work\n")
    assert [request.turn for request in lab.model.requests] == [6]


def test_a_stopped_agent_goes_on_in_its_worktree(lab):
    lab.workspace.commit()
    lab.model.answer = turns(use("Write", file_path="half", content="done before"), lab.model.hold)
    run_id = lab.start("return await agent('a', { isolation: 'worktree' })")
    until(lambda: len(lab.model.requests) == 2)
    stopped = lab.call(run_id, "stop")
    lab.workspace.commit(later="")
    lab.model.answer = turns(None, use("Bash", command="cat half; ls"), echo)
    again = lab.resume(stopped)
    assert (again.result, again.live_reasons) == ("done beforehalf", {"unfinished": 1})
    assert [branch.commit for branch in again.branches] == [stopped.branches[0].commit]


def test_an_open_run_cannot_be_resumed(lab):
    lab.model.answer = lab.model.hold
    run_id = lab.start("await agent('a')")
    with pytest.raises(Refused, match="still running"):
        lab.call(run_id, "resume")
    lab.call(run_id, "stop")


@pytest.mark.ci_only
def test_resume_takes_the_file_as_it_now_is_and_needs_no_history(own_lab):
    lab = own_lab
    file = lab.workspace.write("a.js", script("return [args.n, await agent('a')]"))
    lab.cli("run", "a.js", "--arg", "n=1")
    lab.cli("down")
    for path in lab.home.path.glob("temporal.db*"):
        path.unlink()
    file.write_text(script("return [args.n, await agent('a'), await agent('b')]"))
    summary = lab.json("resume", "last")
    assert (summary["result"], summary["calls"]["reused"], lab.model.prompts) == ([1, "A", "B"], 1, ["a", "b"])


@cached_only
def test_a_command_that_a_stop_cut_off_is_reported_once_before_it_runs_again(lab):
    body = """
        const pay = (file, repeatable) => perdure.exec(`echo paid >> ${file}; test -e go || sleep 60`, { repeatable })
        const ends = await Promise.allSettled([pay('once', false), pay('again', true)])
        return ends.map(end => end.reason?.code ?? end.value.exitCode)"""

    def paid():
        return [
            lab.workspace.read(name).count("paid") if (lab.workspace.path / name).exists() else 0
            for name in ("once", "again")
        ]

    run_id = lab.start(body, allow_exec=True)
    until(lambda: paid() == [1, 1])
    stopped = lab.call(run_id, "stop")
    lab.workspace.write("go", "")
    # A resume that never comes to the command has told nobody of it.
    unaware = lab.resume(stopped, "return 1")
    first = lab.resume(unaware, body)
    assert (first.status, first.result, paid()) == ("degraded", ["outcome_unknown", 0], [1, 2])
    second = lab.resume(first, body)
    assert (second.status, second.result[0], paid()[0]) == ("completed", 0, 2)


@cached_only
def test_commands_that_were_cut_off_together_are_named_and_do_not_interrupt_each_other_for_ever(lab):
    body = """
        const pay = file => perdure.exec(`echo began >> ${file}; until test -e go; do sleep 0.1; done; sleep 0.5`)
        return (await Promise.all(['a', 'b', 'queued'].map(pay))).map(ran => ran.exitCode)"""
    run_id = lab.start(body, allow_exec=True, exec_concurrency=2)
    until(lambda: all((lab.workspace.path / name).exists() for name in "ab"))
    stopped = lab.call(run_id, "stop")
    warnings = [event["message"] for event in lab.events(run_id) if event["type"] == "log"]
    assert [sum(f"unknown: echo began >> {name};" in each for each in warnings) for name in ("a", "b", "queued")] == [
        1,
        1,
        0,
    ]
    lab.workspace.write("go", "")
    first = lab.resume(stopped, exec_concurrency=3)
    assert (first.error.code, lab.workspace.read("a"), lab.workspace.read("b")) == (
        "outcome_unknown",
        "began\n",
        "began\n",
    )
    assert lab.resume(first).result == [0, 0, 0]
