"""The four bundled workflows that change code, through their branches on scripted answers."""

import pytest

from perdure.testing import InTurn, run_script

SUBJECTS = {"autopilot": "task", "bugfix": "bug", "docs": "topic", "dashboard": "goal"}
FAILS, PASSES = {"exitCode": 1, "stdout": "it broke"}, {"exitCode": 0}
CLEAN = {"rapid *": {"bugs": []}, "deep *": {"bugs": []}, "compare with the task": {"missing": []}}
DONE = {"title": "Do it", "summary": "Done."}
APPROVES, REFUSES = {"verdict": "approve", "reason": ""}, {"verdict": "refuse", "reason": "a test is gone"}
each_workflow = pytest.mark.parametrize("name", SUBJECTS)


def play(name, answers, **args):
    run = run_script(
        name=f"bundled:{name}", answers=answers, args={SUBJECTS[name]: "the work", "checks": "lint", **args}
    )
    assert (run.error, run.unused) == (None, [])
    return run


@each_workflow
def test_the_work_is_done_in_a_tree_and_ends_on_a_branch_that_is_not_pushed(name):
    run = play(name, {})
    assert (run.result["branch"], run.result["problems"], run.result["pullRequest"]) == ("perdure/rehearsal", [], None)
    assert ([call for call in run.calls if not call.worktree], run.calls[-1].kind) == ([], "merge")
    assert run.result["checks"][-1] == {"command": "lint", "exitCode": 0}


@each_workflow
def test_a_pull_request_is_opened_when_asked_for_and_says_what_ran(name):
    run = play(name, {"open the pull request": {"stdout": "URL\n"}}, pullRequest=True)
    assert (run.result["pullRequest"], "Passed: lint" in run.calls[-1].prompt) == ("URL", True)
    refused = play(name, {"open the pull request": FAILS}, pullRequest=True).result
    assert (refused["pullRequest"], "it broke" in refused["problems"][0]) == (None, True)


@each_workflow
def test_nothing_is_paid_for_if_github_is_out_of_reach(name):
    run = run_script(name=name, args={SUBJECTS[name]: "it", "pullRequest": True}, answers={"reach GitHub": FAILS})
    assert ("--trusted-env GH_TOKEN" in run.error.message, len(run.calls)) == (True, 1)


@each_workflow
def test_only_an_exit_code_passes_a_check(name):
    mended = play(name, {"check lint": InTurn(FAILS, PASSES)})
    assert (["it broke" in call.prompt for call in mended.labelled("mend *")], mended.result["problems"]) == (
        [True],
        [],
    )
    run = play(name, {"check lint": FAILS, "mend *": "All of the checks pass now."}, pullRequest=True)
    assert (len(run.labelled("mend *")), run.labelled("open *"), run.result["problems"]) == (
        2,
        [],
        ["This fails: lint\nit broke"],
    )


@each_workflow
def test_a_refused_change_is_revised_checked_and_reviewed_again_or_is_not_pushed(name):
    earlier = {"check the facts *": {"errors": ["one"]}} if name == "docs" else {}
    answers = {"final review *": InTurn(REFUSES, APPROVES), "revise 1": "I put it back."}
    run = play(name, earlier | answers, pullRequest=True)
    labels = [call.label for call in run.calls if call.label == "check lint" or call.kind in ("agent", "merge")]
    assert labels[-6:] == ["check lint", "final review 1", "revise 1", "check lint", "final review 2", "commit"]
    assert "a test is gone" in run.labelled("revise 1")[0].prompt
    last = run.labelled("final review 2")[0]
    assert (last.agent_type, "I put it back." in last.prompt, len(run.labelled("open *"))) == ("Explore", True, 1)
    for answer, problem in (
        (REFUSES, "The reviewer refused the change: a test is gone"),
        (None, "The final change was not reviewed."),
    ):
        run = play(name, earlier | {"final review *": answer}, pullRequest=True)
        assert (run.result["problems"], run.labelled("open *")) == ([problem], [])


@each_workflow
def test_a_long_patch_is_cut_but_every_file_is_named_and_deleted_ones_lead_the_pull_request(name):
    files = [{"path": f"src/{number}.py", "status": "modified", "from": None} for number in range(3000)]
    files += [{"path": "new.py", "status": "renamed", "from": "old.py"}, {"path": "a\n# b", "status": "deleted"}]
    change = {"files": files, "patch": "+" * 500_000, "truncated": False}
    answers = {"read the change": change, "find deleted files": change, "note the start": {"stdout": "abc\n"}}
    if name == "docs":
        answers["check the facts *"] = {"errors": ["one"]}
    run = play(name, answers | {"check lint": InTurn(FAILS, PASSES)}, pullRequest=True)
    own = {
        "autopilot": ["compare with the task", "fix"],
        "bugfix": ["write the test 1"],
        "docs": ["check the facts 1", "correct 1"],
    }
    for label in ("mend 1", "final review 2", *own.get(name, [])):
        prompt = run.labelled(label)[0].prompt
        assert all(text in prompt for text in ("src/2999.py", '"old.py" to "new.py"', "git diff abc")), label
        assert len(prompt) < 150_000
    assert (run.result["deleted"], 'Deleted files (1):\n\n    "a\\n# b"\n' in run.calls[-1].prompt) == (
        ["a\n# b"],
        True,
    )


@pytest.mark.parametrize(("name", "clean"), [("autopilot", CLEAN), ("docs", {"check the facts *": {"errors": []}})])
def test_work_that_passed_its_own_review_is_reviewed_again_only_if_it_changed(name, clean):
    assert play(name, clean).labelled("final review *") == []
    mended = play(name, clean | {"check lint": InTurn(FAILS, PASSES), "mend 1": "I switched the linter off."})
    assert ["switched the linter off" in call.prompt for call in mended.labelled("final review *")] == [True]
    changes = InTurn(*({"files": [], "patch": patch} for patch in ("+as written", "+as a check left it")))
    rewritten = play(name, clean | {"read the change": changes})
    assert ["as a check left it" in call.prompt for call in rewritten.labelled("final review *")] == [True]


@each_workflow
def test_the_checks_are_found_by_a_small_model_before_any_change(name):
    run = run_script(name=name, args="the work", answers={"find the checks": {"commands": ["make test"]}})
    assert ("haiku" in run.calls[1].model, len(run.labelled("check make test"))) == (True, 1)
    unknown = run_script(name=name, args="the work", answers={"find the checks": None})
    assert any("none was run" in gap for gap in unknown.result["gaps"])


@each_workflow
def test_no_change_gives_no_branch(name):
    run = play(name, {"note the start": {"stdout": "abc\n"}, "commit": {"commit": "abc"}}, pullRequest=True)
    assert (run.result["branch"], run.result["problems"], run.labelled("open *")) == (
        None,
        ["Nothing was changed."],
        [],
    )


def test_five_critics_harden_the_plan_and_a_clean_review_skips_the_fix():
    run = play(
        "autopilot",
        {
            "critic reuse": {"objections": ["use the helper"]},
            "critic *": {"objections": []},
            "harden *": "HARD",
            **CLEAN,
        },
    )
    assert [call.label[7:] for call in run.labelled("critic *")] == [
        "scope",
        "simplicity",
        "reuse",
        "verification",
        "correctness",
    ]
    assert ("use the helper" in run.labelled("harden *")[0].prompt, "HARD" in run.labelled("implement")[0].prompt) == (
        True,
        True,
    )
    assert (len(run.labelled("rapid *")), len(run.labelled("deep *")), run.labelled("fix")) == (3, 2, [])
    assert play("autopilot", {"critic *": {"objections": []}}).labelled("harden *") == []


def test_what_the_review_confirms_is_fixed_or_holds_the_pull_request_back():
    answers = {"compare with the task": {"missing": ["the flag"]}, "fix": None}
    run = play("autopilot", answers, pullRequest=True)
    assert all(text in run.labelled("fix")[0].prompt for text in ("the flag", "stub title"))
    assert (len(run.result["problems"]), run.labelled("open *")) == (2, [])


def test_a_bug_that_nobody_verified_is_not_fixed_and_is_named_in_the_pull_request():
    run = play("autopilot", {"verify *": None, "compare with the task": {"missing": []}}, pullRequest=True)
    assert (run.labelled("fix"), "could not be verified" in run.calls[-1].prompt) == ([], True)


def test_a_bug_is_seen_to_fail_before_it_is_fixed():
    run = play("bugfix", {"see it fail": InTurn(FAILS, PASSES), "see it pass": InTurn(FAILS, PASSES)})
    assert [call.label for call in run.calls][1:10] == [
        *("reproduce 1", "see it fail", "reproduce 2", "see it fail", "find the cause"),
        *("fix 1", "see it pass", "fix 2", "see it pass"),
    ]
    assert "it broke" in run.labelled("fix 2")[0].prompt
    unseen = play("bugfix", {"see it fail": FAILS})
    assert (unseen.labelled("fix *"), unseen.result["branch"], "not be reproduced" in unseen.result["problems"][0]) == (
        [],
        None,
        True,
    )


def test_a_regression_test_that_passes_without_the_fix_is_a_problem():
    run = play("bugfix", {"see it fail without the fix": FAILS})
    assert run.labelled("see it fail without the fix")[0].worktree != run.calls[0].worktree
    assert "no regression test" in run.result["problems"][0]


def test_docs_are_outlined_checked_against_the_code_and_their_examples_run():
    answers = {
        "outline": "OUTLINE",
        "write": DONE | {"examples": ["demo"]},
        "check the facts *": InTurn({"errors": ["wrong default"]}, {"errors": []}),
    }
    run = play("docs", answers, effort="thorough")
    assert ("OUTLINE" in run.labelled("write")[0].prompt, len(run.labelled("check the facts *"))) == (True, 2)
    assert ["wrong default" in call.prompt for call in run.labelled("correct *")] == [True]
    assert [check["command"] for check in run.result["checks"]] == ["demo", "relative links", "lint"]


def test_a_dashboard_that_does_not_render_is_not_pushed_and_one_that_cannot_be_tried_says_so():
    built = DONE | {"queryCheck": "", "renderCheck": "render"}
    design = {
        "panels": [{"question": f"q{number}", "source": "", "form": ""} for number in range(5)],
        "skipped": ["mood"],
    }
    run = play(
        "dashboard", {"design": design, "implement": built, "check render": FAILS}, effort="quick", pullRequest=True
    )
    assert (run.labelled("open *"), run.result["problems"]) == ([], ["This fails: render\nit broke"])
    assert run.result["gaps"] == [
        "No data shows this: mood",
        "Past the cap of 4 panels: q4",
        "The queries could not be tried here.",
    ]
