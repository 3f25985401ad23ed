"""Steering `migrate`: the pilot, the order, codemods, retries and redos."""

import json

import pytest

from perdure.testing import InTurn, run_script
from support.lab import cached_only, until
from support.scripted_migration import (
    ARGS,
    HONEST,
    edited,
    edits,
    files_in,
    is_review,
    migrate,
    project,
    reasons,
    start,
    working_by,
)
from support.units import sh

pytestmark = cached_only


def next_question(lab, run_id, after=0):
    return until(lambda: [each for each in lab.status(run_id).questions if each["id"] > after])[0]


@pytest.mark.ci_only
def test_feedback_reaches_every_later_prompt_and_the_rejected_pilot_is_on_no_branch(lab):
    repo = project(lab.workspace, "x/small", "x/other", "y/small", "y/last", **{"src/x/large.py": "old\n" * 50})
    lab.model.answer = working_by(
        lambda request: f"{HONEST}; echo {'quiet' if 'Whisper' in request.prompt else 'LOUD'} >> $1"
    )
    run_id = start(lab, {"max_cost": 1000, "max_agents": 9}, approve=True, pilot=2)
    first = next_question(lab, run_id)
    assert ("LOUD" in repo.git("log", "-p", "work"), "reach --max-agents after about 2 more" in first["detail"]) == (
        True,
        True,
    )
    assert edited(lab) == ["src/x/other.py", "src/y/small.py"]

    lab.model.requests.clear()
    repo.git("switch", "-q", "work")
    assert lab.cli("answer", run_id, "Whisper, please.").returncode == 0
    blocked = next_question(lab, run_id, first["id"])
    assert "is checked out" in blocked["detail"]
    repo.git("switch", "-q", "main")
    lab.call(run_id, "answer", value=True)
    next_question(lab, run_id, blocked["id"])
    requests = list(lab.model.requests)

    run_id = lab.call(lab.call(run_id, "stop").run_id, "resume", max_agents=100).id
    next_question(lab, run_id)
    assert lab.model.requests == requests
    assert lab.cli("answer", run_id, "yes").returncode == 0
    summary = lab.wait(run_id)
    assert (summary.status, summary.units, len(edits(lab))) == ("completed", {"merged": 5}, 5)
    assert all("Whisper, please." in request.latest.prompt for request in lab.model.requests)
    assert ["+quiet" in request.prompt for request in edits(lab)] == [False] * 2 + [True] * 3
    assert "LOUD" not in repo.git("log", "-p", "--branches")


def test_after_a_no_the_run_is_completed_and_a_resume_asks_again(lab):
    project(lab.workspace, "a", "b")
    lab.model.answer = working_by()
    next_question(lab, run_id := start(lab, approve=True, pilot=1))
    lab.call(run_id, "answer", value=False)
    summary = lab.wait(run_id)
    assert (summary.status, summary.result["merged"], list(reasons(summary))) == (
        "completed",
        ["src/a.py"],
        ["src/b.py"],
    )
    again = lab.resume(summary, args=ARGS | {"approve": True, "goal": "Say new, kindly"})
    assert (again.status, "for an earlier goal" in again.questions[0]["detail"], edited(lab)) == ("waiting", True, [])


@pytest.mark.ci_only
def test_only_units_that_need_an_agent_get_one_and_the_check_follows_renames(lab):
    repo = project(lab.workspace, "easy", "hard", "rewritten", "gen/left", **{"src/done.py": "new\n"})
    rename = 'git mv "$1" "${1%.py}.pyi"'
    lab.model.answer = working_by(f"{HONEST}; {rename}", rewritten="rm $1; echo all new > src/rewritten.pyi")
    args = {
        "files": "src/**/*.{py,pyi}",
        "exclude": "src/gen",
        "skipIf": 'grep -q new "$@"',
        "codemod": f"case $1 in *easy*) {HONEST}; {rename};; esac",
        "check": 'grep -q new "$@" && [[ $1 = *.pyi ]]',
        "message": "Type {unit}",
        "signoff": True,
    }
    summary = migrate(lab, **args)
    assert (summary.units, summary.result["unchanged"]) == ({"merged": 3, "unchanged": 1}, ["src/done.py"])
    assert (edited(lab), sum(map(is_review, lab.model.requests))) == (["src/hard.py", "src/rewritten.py"], 2)
    assert summary.result["outside"] == []
    trailers = repo.git("log", "--format=%s %(trailers:key=Signed-off-by,separator=)", "main..work").split("\n")
    assert "Type src/easy.py Signed-off-by: test <test@example.invalid>" in trailers
    lab.model.requests.clear()
    assert (migrate(lab, **args).result["mergedEarlier"], lab.model.requests) == (3, [])


@pytest.mark.ci_only
def test_units_wait_for_those_they_need_and_a_resume_retries_the_failed(lab):
    repo = project(lab.workspace, "a", "b", "c", "d", "e")
    graph = {"a": ["b"], "b": ["c", "d"], "c": ["b"], "e": ["a"]}
    repo.commit(graph=json.dumps({f"./src/{name}.py": [f"src/{n}.py" for n in needs] for name, needs in graph.items()}))
    lab.model.answer = working_by(a="echo wrong >> $1")
    first = migrate(lab, order="cat graph", fixRounds=1, models=["haiku", "opus"], check='! grep -L new "$@" | grep .')
    assert first.result["merged"] == ["src/d.py", "src/b.py + src/c.py"]
    assert (first.status, first.units) == ("degraded", {"merged": 2, "failed": 1, "blocked": 1})
    attempts = [request for request in edits(lab) if files_in(request) == ["src/a.py"]]
    assert [(request.body["model"].split("-")[1], request.turn) for request in attempts] == [("haiku", 0), ("opus", 2)]

    lab.model.answer = working_by()
    second = lab.resume(first)
    assert (second.status, second.result["merged"], second.result["mergedEarlier"]) == (
        "completed",
        ["src/a.py", "src/e.py"],
        2,
    )
    assert repo.git("show", "work:src/a.py") == "word = 'new'"


@pytest.mark.ci_only
def test_a_redo_takes_its_hint_and_is_done_once(lab):
    repo = project(lab.workspace, "a", "b")
    lab.model.answer = working_by(lambda request: "echo better >> $1" if "Try harder" in request.prompt else HONEST)
    second = lab.resume(migrate(lab), args=ARGS | {"redo": ["src/a.py"], "hints": {"src/a.py": "Try harder"}})
    assert (edited(lab), repo.git("show", "work:src/a.py")) == (["src/a.py"], "word = 'new'\nbetter")
    assert (lab.resume(second).result["mergedEarlier"], edited(lab)) == (2, [])


def test_a_row_of_failures_stops_the_spending_until_someone_answers(lab):
    project(lab.workspace, *"abcdefgh")
    lab.model.answer = working_by("true")
    run_id = start(lab, {"concurrency": 1}, approve=True, maxFailures=2, fixRounds=0)
    first = next_question(lab, run_id)
    lab.call(run_id, "answer", value=True)
    assert next_question(lab, run_id, first["id"])["question"] == "2 units have failed in a row. Go on?"
    lab.call(run_id, "answer", value=False)
    summary = lab.wait(run_id)
    assert (summary.status, len(edited(lab)) <= 3, len(reasons(summary))) == ("degraded", True, 8)


@pytest.mark.ci_only
def test_a_unit_that_is_reverted_during_the_run_is_not_reported_as_merged(lab):
    repo, honest = project(lab.workspace, "a", "b"), working_by()

    def answer(request):
        if files_in(request) == ["src/b.py"] and is_review(request):
            sh(repo, "git switch -q work; git revert --no-edit HEAD; git switch -q main")
        return honest(request)

    lab.model.answer = answer
    summary = migrate(lab, pilot=1)
    assert (summary.status, summary.result["merged"], list(reasons(summary))) == (
        "degraded",
        ["src/b.py"],
        ["src/a.py"],
    )
    lab.model.answer = honest
    assert (lab.resume(summary).result["merged"], repo.git("show", "work:src/a.py")) == (["src/a.py"], "word = 'new'")


def test_it_runs_with_stubs_and_with_a_tests_answers(lab):
    project(lab.workspace, "a")
    every = {"skipIf": "x", "codemod": "x", "order": "x", "junit": "r.xml", "protect": "y", "signoff": True}
    assert migrate(lab, {"stub": True}, approve=True, **every).units == {"merged": 1}
    changed = {"files": [{"path": "a", "status": "modified", "from": None, "added": 1, "removed": 1}]}
    answers = {"check the broken tree": {"exitCode": 1}, "check a": InTurn({"exitCode": 1}, {}), "diff *": changed}
    played = run_script(
        name="migrate", args=ARGS | {"files": ["a"]}, answers=answers | {"review *": {"approved": True, "notes": ""}}
    )
    assert (played.status, played.summary.units) == ("completed", {"merged": 1})
