"""The six bundled reports, through their branches on scripted answers."""

import pytest

from perdure.testing import Fail, InTurn, run_script

HOLDS, REFUTED, UNSURE = ({"verdict": verdict, "reason": verdict} for verdict in ("holds", "refuted", "unsure"))
NO_BUGS = {"bugs": []}


def play(name, answers, args=None, **options):
    run = run_script(name=f"bundled:{name}", answers=answers, **({} if args is None else {"args": args}), **options)
    assert (run.error, run.unused) == (None, [])
    return run


def finding(line, kind="logic", severity="high", file="a.py"):
    return {"file": file, "line": line, "kind": kind, "severity": severity, "title": f"at {line}", "detail": "how"}


def bugs(*lines, **more):
    return {"bugs": [finding(line, **more) for line in lines]}


def lines(run, key):
    return [each["line"] for each in run.result[key]]


def labels(run, pattern):
    return [call.label for call in run.labelled(pattern)]


@pytest.mark.parametrize("name", ["bughunt", "bughunt-lite"])
@pytest.mark.parametrize(
    ("votes", "cast", "outcome"),
    [
        ([REFUTED, REFUTED], 2, "refuted"),
        ([HOLDS], 5, "findings"),
        ([REFUTED, HOLDS], 5, "findings"),
        ([REFUTED, HOLDS, HOLDS, HOLDS, REFUTED], 5, "refuted"),
        ([None], 5, "unverified"),
        ([Fail()], 5, "unverified"),
        ([HOLDS, HOLDS, None, UNSURE], 5, "unverified"),
        ([REFUTED, None], 5, "unverified"),
    ],
)
def test_five_votes_end_early_at_two_refutations_and_a_null_is_none(name, votes, cast, outcome):
    run = play(name, {"rapid *": bugs(7), "deep *": NO_BUGS, "verify *": InTurn(*votes)})
    assert len(run.labelled("verify *")) == cast
    assert {key: lines(run, key) for key in ("findings", "unverified", "refuted") if run.result[key]} == {outcome: [7]}


def test_a_dry_streak_ends_the_pool_and_a_find_starts_it_again():
    dry = play("bughunt", {"rapid *": NO_BUGS, "deep *": NO_BUGS})
    assert (len(dry.labelled("rapid *")), len(dry.labelled("deep *")), dry.result["gaps"]) == (3, 5, [])
    assert dry.result["summary"] == "0 confirmed, 0 unverified, 0 refuted."
    wet = play("bughunt", {"rapid *": NO_BUGS, "deep 3": bugs(1), "deep *": NO_BUGS})
    assert (len(wet.labelled("deep *")), lines(wet, "findings"), wet.result["gaps"]) == (8, [1], [])


def test_failed_finders_are_no_dry_streak_and_no_clean_bill():
    run = play("bughunt", {"rapid *": None, "deep *": None})
    assert len(run.labelled("deep *")) == 10
    assert "incomplete" in run.result["summary"]
    assert "before it ran dry" in run.logs[-1]


def test_a_refuted_bug_is_neither_verified_again_nor_counted_as_new():
    run = play("bughunt", {"rapid *": bugs(7), "deep *": bugs(7, file="./a.py"), "verify *": REFUTED})
    assert (len(run.labelled("verify *")), len(run.labelled("deep *"))) == (2, 5)
    assert "a.py:7 at 7" in run.labelled("deep 5")[0].prompt


def test_verification_begins_while_finders_still_run():
    run = play("bughunt", {"rapid 1": bugs(7), "rapid *": NO_BUGS, "deep *": NO_BUGS})
    assert run.labelled("verify *")[0].number < run.labelled("deep 2")[0].number


def test_what_a_cap_drops_is_logged_and_reported_as_unverified():
    found = {"bugs": [finding(99, severity="low"), *bugs(*range(6))["bugs"]]}
    run = play("bughunt-lite", {"rapid *": found}, {"effort": "quick"})
    assert (lines(run, "unverified"), run.labelled("verify a.py:99*"), run.labelled("deep *")) == ([99], [], [])
    assert run.logs == ["a.py:99 at 99: Only the first 6 findings are verified at this effort."]


@pytest.mark.parametrize(("groups", "kept"), [({"duplicates": [[2, 1, 77], [0, 1], []]}, [1, 4]), (None, [1, 2, 3, 4])])
def test_merging_duplicates_loses_no_place(groups, kept):
    run = play("bughunt-lite", {"rapid *": bugs(1, 2, 3, 4), "deep *": NO_BUGS, "merge duplicates": groups})
    also = [place for each in run.result["findings"] for place in each.get("alsoAt", [])]
    assert (lines(run, "findings"), len(kept) + len(also)) == (kept, 4)
    assert {call.label for call in run.calls if "haiku" in call.model} == {"scope", "merge duplicates"}


@pytest.mark.parametrize("name", ["bughunt", "bughunt-lite", "review-branch"])
def test_an_empty_branch_costs_one_call_and_a_missing_base_is_an_error(name):
    scope = {"mergeBase": "abc", "files": [], "rules": ""}
    assert len(play(name, {"scope": scope}).calls) == 1
    assert "base of this branch" in run_script(name=name, answers={"scope": scope | {"mergeBase": ""}}).error.message


def test_six_reviewers_findings_are_each_challenged_and_ranked():
    answers = {
        "review bugs": {"findings": [finding(1, "bugs", "low"), finding(2, "bugs"), finding(2, "bugs")]},
        "review dead code": {"findings": [finding(3, "dead code", "critical"), finding(4, "dead code")]},
        "review *": {"findings": []},
        "verify a.py:2 *": InTurn(HOLDS, REFUTED),
        "verify a.py:4 *": InTurn(HOLDS, None),
        "merge duplicates": {"duplicates": []},
    }
    run = play("review-branch", answers)
    assert (len(run.labelled("review *")), lines(run, "findings"), lines(run, "refuted"), lines(run, "unverified")) == (
        6,
        [3, 1],
        [2],
        [4],
    )
    assert [len(run.labelled(f"verify a.py:{line} *")) for line in (1, 2, 3, 4)] == [2, 3, 2, 3]


def pages(*urls):
    return {"pages": [{"url": url, "title": ""} for url in urls]}


def claims(*texts):
    return {"wasRead": True, "claims": [{"claim": text, "quote": "q"} for text in texts]}


def test_research_fetches_each_page_once_and_cites_only_claims_that_held():
    findings = [
        {"finding": "solo", "claims": [2]},
        {"finding": "invented", "claims": [9]},
        {"finding": "both", "claims": [1]},
    ]
    answers = {
        "search 1": pages("https://a.test/x/", "https://c.test"),
        "search *": pages("http://www.a.test/x?utm_source=s#top", "https://b.test"),
        "fetch a.test/x": claims("Shared.", "False", "Solo"),
        "fetch b.test": claims("shared"),
        "fetch c.test": {"wasRead": False, "claims": []},
        "verify claim 2 *": REFUTED,
        "write the report": {"answer": "So [1].", "findings": findings},
    }
    run = play("deep-research", answers, "Is it so?")
    assert [len(run.labelled(f"{stage} *")) for stage in ("search", "fetch", "verify")] == [5, 3, 6]
    assert run.result["findings"] == [
        {"finding": "both", "sources": ["https://a.test/x/", "https://b.test"], "confidence": "high"},
        {"finding": "solo", "sources": ["https://a.test/x/"], "confidence": "medium"},
    ]
    assert "False" not in run.calls[-1].prompt
    assert run.logs == ["https://c.test could not be read.", "Dropped, since it rests on no checked claim: invented"]
    assert {call.phase for call in run.calls if "haiku" in call.model} == {"Search", "Fetch"}


def test_research_logs_its_caps_and_with_no_votes_confirms_nothing():
    answers = {
        "search *": lambda call: pages(*(f"https://{call.number}.test/{rank}" for rank in range(6))),
        "fetch *": lambda call: claims(f"{call.number} a", f"{call.number} b"),
        "verify *": None,
    }
    run = play("deep-research", answers, "Is it so?")
    assert (len(run.labelled("fetch *")), run.labelled("fetch */3"), run.labelled("write *")) == (15, [], [])
    assert (run.result["findings"], len(run.result["unverified"]), run.result["answer"]) == (
        [],
        30,
        "No claim could be verified.",
    )
    assert [line.partition(":")[0] for line in run.logs[:2]] == [
        "Past the cap of 15 sources",
        "Past the cap of 20 claims",
    ]


def ranked(letters):
    return {"ranking": list(letters), "ideas": [f"idea of {letters}"]}


def test_four_judges_pick_among_four_plans_and_a_tie_goes_to_the_better_placed():
    answers = {"draft *": lambda call: call.label, "judge *": InTurn(*map(ranked, ("ACBD", "ACBD", "CBDA", "CBDA")))}
    run = play("plan-hunter", answers, "An idea")
    assert labels(run, "draft *") == ["draft mvp", "draft risk", "draft dependency", "draft user"]
    assert [call.prompt.partition("# Plan ")[2][0] for call in run.labelled("judge *")] == list("ABCD")
    assert run.result["winner"] == "dependency"
    assert all(text in run.calls[-1].prompt for text in ("Plan C won", "draft user", "idea of CBDA"))


def test_too_few_judges_name_no_winner_and_no_paid_draft_is_lost():
    answers = {"draft risk": None, "draft *": lambda call: call.label, "judge [12]": None, "write the plan": None}
    run = play("plan-hunter", answers, "An idea")
    assert (run.result["winner"], run.result["plan"].count("draft ")) == (None, 3)
    assert play("plan-hunter", {"draft *": None}, "An idea").result["plan"] is None


def hypothesis(cause):
    return {"location": "a.py:1", "cause": cause, "prediction": "p"}


def test_the_hypothesis_that_survives_its_refuter_is_the_cause():
    answers = {
        "hypothesis *": InTurn(*map(hypothesis, ("race", "cache", "Race"))),
        "verify *": InTurn(REFUTED, HOLDS),
        "write *": None,
    }
    run = play("investigate", answers, "Why?")
    assert (len(run.labelled("hypothesis *")), len(run.labelled("verify *")), run.result["rootCause"]) == (
        3,
        2,
        "cache",
    )


def test_with_no_survivor_no_cause_is_named():
    guess = {"summary": "s", "nextSteps": [], "rootCause": "a guess"}
    run = play(
        "investigate", {"hypothesis *": lambda call: hypothesis(call.label), "verify *": None, "write *": guess}, "Why?"
    )
    assert (run.result["rootCause"], len(run.result["unverified"])) == (None, 3)
