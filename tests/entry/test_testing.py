"""perdure.testing, as users' own tests use it."""

import pytest

from perdure.client import Refused
from perdure.testing import SAMPLE, BadAnswer, Fail, InTurn, run_script
from support.lab import script

COUNT = "{ type: 'object', properties: { n: { type: 'integer' } }, required: ['n'] }"
FAN = "return await parallel([...Array(40).keys()].map(n => () => agent(`${n}`).then(said => (log(n), said))))"


def played(body, **options):
    return run_script(script=script(body), **options)


def test_answers_go_by_label_then_by_pattern_and_else_are_samples():
    body = f"return await parallel(['a[1]', 'ab', 'ac', 'ad', 'z'].map(label => () => agent('p', {{ label, schema: {COUNT} }})))"
    run = played(
        body, answers={"a*": InTurn({"n": 7}, lambda call: {"n": call.number}), "a[1]": {"n": 0}, "typo": SAMPLE}
    )
    assert (run.result, run.unused) == ([{"n": n} for n in (0, 7, 3, 4, 1)], ["typo"])
    assert [call.value for call in run.labelled("a?")] == [{"n": 7}, {"n": 3}, {"n": 4}]


def test_a_call_shows_what_the_script_asked_for():
    run = played(
        "phase('P'); await agent(args, { model: 'haiku', agentType: 'Plan', isolation: 'worktree' })", args="hi"
    )
    [call] = run.calls
    assert (call.kind, call.prompt, call.phase, call.agent_type, call.isolated) == ("agent", "hi", "P", "Plan", True)
    assert "haiku" in call.model


@pytest.mark.parametrize(
    ("answer", "options", "result", "status"),
    [
        (None, {}, None, "completed"),
        (Fail("refusal"), {}, None, "degraded"),
        (Fail("refusal"), {"dialect": "bb"}, "refusal", "degraded"),
        (Fail(), {}, "schema_tries", "degraded"),
    ],
)
def test_nulls_and_failures_reach_the_script_as_real_ones_do(answer, options, result, status):
    run = played("return await agent('a').catch(error => error.code)", answers=lambda call: answer, **options)
    assert (run.result, run.status) == (result, status)


def test_a_seed_fixes_the_nulls_and_the_order():
    first, again, other = (played(FAN, null_rate=0.25, seed=seed) for seed in (1, 1, 2))
    assert (first.result, first.logs) == (again.result, again.logs) != (other.result, other.logs)
    assert 4 <= first.result.count(None) <= 16
    assert played(FAN).logs == [str(n) for n in range(40)] != first.logs


def test_commands_merges_questions_children_and_timers_need_nothing_real(folder):
    folder.write(".claude/workflows/kid.js", script("return await agent('in the child')", name="kid"))
    file = folder.write(
        "main.js",
        script(
            """
        const worktree = perdure.worktree({ key: 'unit' })
        await new Promise(done => setTimeout(done, 864e5))
        const { exitCode, stdout } = await perdure.exec('touch made', { worktree })
        return [exitCode, stdout, (await perdure.merge(worktree, { check: 'true' })).merged, await perdure.ask('Go?'),
          await perdure.ask('And?', { default: 2 }), await perdure.ask('Skip?'), await workflow('k' + 'id')]""",
            needs=["exec"],
        ),
    )
    answers = {"touch *": {"exitCode": 3}, "merge *": {"merged": False}, "Go?": "yes", "Skip?": None, "in the *": "kid"}
    run = run_script(file, workspace=folder.path, answers=answers)
    assert run.result == [3, "", False, "yes", 2, None, "kid"]
    assert [(call.kind, call.worktree) for call in run.calls[:3]] == [
        ("exec", "unit"),
        ("merge", "unit"),
        ("ask", None),
    ]
    assert not (folder.path / "made").exists()


def test_limits_hold():
    assert len(played("while (budget.remaining()) await agent('a')", budget=1000, tokens=250).calls) == 4
    assert played("for (;;) await agent('a')", budget=150).error.code == "budget"
    assert played("for (;;) await agent('a')", max_agents=3).error.code == "agent_limit"
    assert played("await agent('a', { schema: { type: 'thing' } })").error.code == "invalid_schema"
    assert played("await new Promise(done => setTimeout(done, 9e6))", timeout="1h").error.code == "timeout"
    with pytest.raises(Refused, match="endless loop"):
        played("for (;;) await new Promise(done => setTimeout(done, 1))", max_agents=1)


@pytest.mark.parametrize(
    ("body", "options", "said"),
    [
        (f"agent('a', {{ schema: {COUNT} }})", {"answers": {"a": {"n": "one"}}}, "does not fit"),
        ("agent('a')", {"answers": {"a": {"n": 1}}}, "does not fit"),
        ("agent('a')", {"answers": {"a": {1, 2}}}, "not JSON"),
        ("agent('a')", {"strict": True}, "has no answer"),
        ("perdure.exec('a')", {"answers": {"a": {"exit_code": 1}}}, "some of: exitCode"),
        ("perdure.exec('a')", {"answers": {"a": None}}, "never gives null"),
        ("perdure.ask('a')", {"answers": {"a": Fail()}}, "cannot be made to fail"),
    ],
)
def test_an_answer_that_could_not_happen_fails_the_test_and_no_script_can_catch_that(body, options, said):
    with pytest.raises(BadAnswer, match=said):
        played(f"await {body}.catch(() => {{}})", **options)
