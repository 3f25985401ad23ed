"""`deliver` with the real gh, against a stand-in for GitHub."""

import os
import re

import pytest

from support import scripted_migration as scripted
from support.delivery import RESOLVE, fixes, fixing_by, migrated, start
from support.lab import cached_only, until
from support.model import fail
from support.units import run

pytestmark = cached_only
ONE_PART = {"by": "size"}


def opened(hub, count=1):
    until(lambda: len(hub.pulls) >= count)
    return hub.pulls[count - 1]


def question(lab, run_id, words):
    return until(lambda: next((each for each in lab.status(run_id).questions if words in each["question"]), None))


def replies(pull):
    return [each["body"] for each in pull.comments if each["body"].startswith("<!-- perdure")]


def after_looks(hub, count=3):
    wanted = hub.looks + count
    until(lambda: hub.looks >= wanted)


@pytest.mark.ci_only
def test_a_few_are_open_at_once_with_their_story_and_a_second_run_opens_none_again(lab, hub):
    lab.model.answer = scripted.working_by(one=scripted.HONEST + "; echo x > '@everyone `notes`'")
    scripted.migrate(lab, goal="Say new\n$(touch hacked) @everyone")
    first = start(lab, hub, maxOpen=2, draft=True)
    opened(hub, 2)
    after_looks(hub)
    assert ([pull.draft for pull in hub.pulls], lab.status(first).units["todo"] > 0) == ([True, True], True)
    hub.end(closed := hub.pulls[0])
    opened(hub, 3)
    lab.call(first, "stop")
    for pull in hub.open():
        hub.merge(pull, squash=True)
    summary = lab.wait(start(lab, hub))
    assert (summary.status, len(hub.pulls)) == ("degraded", 3)
    states = {part["pullRequest"][-1]: part["state"] for part in summary.result["parts"]}
    assert states == {"1": "closed", "2": "merged", "3": "merged"}
    blocked = [unit.key for unit in lab.call(summary.run_id, "units") if unit.state == "blocked"]
    assert sorted(blocked) == [name for name in hub.files(closed) if name.startswith("src")]

    [body] = [pull.body for pull in hub.pulls if "src/a/one.py" in pull.body]
    for line in (
        "$(touch hacked) @everyone",
        "added: @everyone `notes` (with src/a/one.py)",
        "src/a/two.py",
        'For each unit: grep -q new "$@"',
    ):
        assert f"\n    {line}\n" in body

    run(lab, "await unit(args, `echo again >> ${args}`)", args=blocked[0], branch="work")
    start(lab, hub)
    redone = opened(hub, 4)
    assert (redone.base, hub.bare.git("show", f"{redone.head}:{blocked[0]}")) == ("main", "word = 'new'\nagain")


@pytest.mark.ci_only
def test_only_writers_are_followed_and_only_once(lab, hub):
    migrated(lab)
    lab.model.answer = fixing_by(
        lambda prompt: f"echo '# {' '.join(re.findall(r'wish-[a-z]+', prompt))}' >> src/a/one.py"
    )
    first = start(lab, hub, **ONE_PART)
    pull = opened(hub)
    with hub.lock:
        for login in ("stranger", "reader", "helper[bot]"):
            hub.say(pull, login, "wish-bad")
        wanted = hub.say(pull, "writer", "wish-review $(touch hacked) '\"", "reviews", state="CHANGES_REQUESTED")
        hub.say(pull, "stranger", f"<!-- perdure: review:{wanted['id']} -->")
        hub.say(
            pull,
            "writer",
            "wish-line",
            "line_comments",
            path="src/a/one.py",
            line=1,
            pull_request_review_id=wanted["id"],
        )
        unsent = hub.say(pull, "owner", "wish-pending", "reviews", state="PENDING")
        hub.say(pull, "owner", "wish-pending", "line_comments", pull_request_review_id=unsent["id"])
        hub.say(pull, "owner", "wish-approval", "reviews", state="APPROVED")
        hub.say(pull, "owner", "wish-last")
    until(lambda: len(replies(pull)) == 2)
    assert hub.bare.git("show", f"{pull.head}:src/a/one.py").endswith("\n# wish-review wish-line wish-last")
    assert ("$(touch hacked) '\"" in fixes(lab)[0], "\n    Done, @everyone." in replies(pull)[1]) == (True, True)
    lab.call(first, "stop")
    second = start(lab, hub, **ONE_PART)
    after_looks(hub, 6)
    hub.merge(pull)
    assert (lab.wait(second).units, len(fixes(lab))) == ({"landed": 4}, 1)


@pytest.mark.ci_only
def test_a_fix_goes_on_top_of_what_a_person_pushed_meanwhile(lab, hub):
    migrated(lab)
    hub.ci = lambda _, head: None if "fixed" in hub.bare.git("show", f"{head}:src/a/one.py") else "one.py is wrong"
    pushed = []

    def fix(prompt):
        assert "one.py is wrong" in prompt
        pushed.append(hub.push(hub.pulls[0].head, "echo mine > note"))
        return "echo fixed >> src/a/one.py"

    lab.model.answer = fixing_by(fix)
    start(lab, hub, **ONE_PART)
    pull = opened(hub)
    until(lambda: replies(pull))
    assert (hub.ci(pull, pull.head), [hub.bare.git("merge-base", pull.head, pushed[0])]) == (None, pushed)


@pytest.mark.ci_only
def test_a_stacked_part_is_retargeted_and_brought_up_to_date_when_the_one_below_is_squashed(lab, hub):
    body = "for (const key of args) await unit(key, `sed -i s/old/new/ ${key}`)"
    run(lab, body, args=["src/b/three.py", "src/c/four.py"], branch="work")
    lab.model.answer = fixing_by(lambda _: RESOLVE)
    run_id = start(lab, hub, fullCheck="grep -q new src/b/three.py || grep -q old src/c/four.py")
    upper, lower = opened(hub, 2), hub.pulls[0]
    assert (upper.base, "needs #1" in upper.body) == (lower.head, True)
    hub.merge(lower, squash=True, delete=False)
    until(lambda: upper.base == "main" and hub.files(upper) == ["src/c/four.py"])
    hub.push("main", "sed -i \"s/'old'/'old' * 2/\" src/c/four.py")
    until(lambda: hub.merge(upper))
    assert (lab.wait(run_id).units, len(fixes(lab))) == ({"landed": 2}, 1)


@pytest.mark.ci_only
def test_a_unit_that_a_sync_has_had_done_again_stays_with_its_pull_request(lab, hub):
    migrated(lab)
    lab.model.answer = fixing_by(lambda _: RESOLVE)
    run_id = start(lab, hub, **ONE_PART)
    pull = opened(hub)
    hub.push("main", "sed -i \"s/'old'/'old' * 2/\" src/c/four.py")
    until(lambda: replies(pull))
    assert migrated(lab, upstream="origin/main").result["merged"] == ["src/c/four.py"]
    after_looks(hub)
    hub.merge(pull, squash=True)
    assert (lab.wait(run_id).units, len(hub.pulls)) == ({"landed": 4}, 1)
    assert len(migrated(lab, upstream="origin/main").result["landed"]) == 4


@pytest.mark.parametrize("approves", [True, False])
@pytest.mark.ci_only
def test_a_change_to_ci_is_pushed_only_if_a_person_agrees_and_holds_up_no_other_part(lab, hub, approves):
    run(
        lab,
        "await unit('ci', 'mkdir -p .github/workflows; echo x > .github/workflows/ci.yml'); await unit('src/a/one.py', 'echo new > src/a/one.py')",
        branch="work",
    )
    run_id = start(lab, hub)
    asked = question(lab, run_id, "CI's configuration")
    hub.merge(opened(hub))
    assert (".github/workflows/ci.yml" in asked["detail"], hub.bare.git("branch")) == (True, "* main")
    lab.call(run_id, "answer", value=approves)
    if approves:
        hub.merge(opened(hub, 2))
    assert lab.wait(run_id).units == ({"landed": 2} if approves else {"landed": 1, "blocked": 1})


@pytest.mark.ci_only
def test_the_run_waits_out_an_old_token_a_rate_limit_empty_replies_and_a_rejected_push(lab, hub):
    migrated(lab)
    hook = hub.bare.write("hooks/pre-receive", "#!/bin/sh\necho 'No pushes on Fridays'; exit 1\n")
    hook.chmod(0o755)
    hub.token = "a-newer-dummy-token"
    run_id = start(lab, hub, **ONE_PART)
    assert "Bad credentials" in question(lab, run_id, "could not look")["detail"]
    os.environ["GH_ENTERPRISE_TOKEN"] = hub.token
    lab.call(run_id, "unpause")
    assert "No pushes on Fridays" in question(lab, run_id, "was rejected")["detail"]
    hook.unlink()
    troubles = [(403, {"message": "API rate limit exceeded"}), (200, b"")]
    hub.trouble = lambda method, path: troubles.pop() if path.endswith("/pulls") and troubles else None
    lab.call(run_id, "answer", value=True)
    hub.merge(opened(hub))
    assert (lab.wait(run_id).status, len(hub.pulls), troubles) == ("completed", 1, [])


@pytest.mark.ci_only
def test_units_that_a_rewritten_main_has_lost_are_delivered_again(lab, hub):
    migrated(lab)
    start_of_main, run_id = hub.bare.git("rev-parse", "main"), start(lab, hub, maxUnits=2, **ONE_PART)
    second, first = opened(hub, 2), hub.pulls[0]
    hub.merge(first)
    until(lambda: lab.status(run_id).units.get("landed") == 2)
    hub.bare.git("update-ref", "refs/heads/main", start_of_main)
    question(lab, run_id, "has been rewritten")
    lab.call(run_id, "answer", value=True)
    for pull in (second, opened(hub, 3)):
        hub.merge(pull)
    assert (lab.wait(run_id).units, hub.bare.git("grep", "-c", "new", "main").count("\n")) == ({"landed": 4}, 3)


@pytest.mark.ci_only
def test_a_run_without_the_grants_is_told_which_they_are(lab, hub):
    migrated(lab)
    error = lab.wait(start(lab, hub, {"trusted_network": False, "trusted_env": []})).error
    assert "--trusted-network --trusted-env GH_TOKEN" in error.message


@pytest.mark.ci_only
def test_local_parts_that_no_longer_fit_are_made_afresh_and_an_amendment_is_never_lost(lab, hub):
    space, start_of_main = lab.workspace, hub.bare.git("rev-parse", "main")
    hub.push("main", "echo x > purged")
    body = "for (const key of args) await unit(key, `sed -i s/old/new/ ${key}`)"
    run(lab, body, args=["src/c/four.py", "src/a/one.py", "src/a/two.py", "src/b/three.py"], branch="work")
    lab.wait(start(lab, hub, pullRequest=False))
    hub.bare.git("update-ref", "refs/heads/main", start_of_main)

    def amend(line):
        space.git("checkout", "-q", "work")
        space.write("src/b/three.py", space.read("src/b/three.py") + line)
        space.git("commit", "-qa", "--amend", "--no-edit")

    space.git("rebase", "-q", "--onto", "work~3", "work~2", "work")
    amend("first\n")
    run_id = start(lab, hub)
    opened(hub, 3)
    assert sorted(map(hub.files, hub.pulls)) == [["src/a/two.py"], ["src/b/three.py"], ["src/c/four.py"]]
    lab.model.answer = fixing_by(lambda _: RESOLVE + "; printf 'first\\nsecond\\n' >> src/b/three.py")
    amend("second\n")
    last = opened(hub, 4)
    for pull in hub.pulls:
        until(lambda: hub.merge(pull))  # noqa: B023
    assert (lab.wait(run_id).units, last.state) == ({"landed": 3}, "MERGED")
    assert "second" in hub.bare.git("show", "main:src/b/three.py")


@pytest.mark.parametrize("meanwhile", ["forced push", "merge"])
@pytest.mark.ci_only
def test_a_fix_is_not_pushed_over_a_forced_push_or_after_the_merge(lab, hub, meanwhile):
    migrated(lab)
    run_id = start(lab, hub, **ONE_PART)
    pull = opened(hub)

    def fix(_):
        if len(fixes(lab)) == 1 and meanwhile == "merge":
            hub.merge(pull, delete=False)
        elif len(fixes(lab)) == 1:
            hub.bare.git("update-ref", f"refs/heads/{pull.head}", f"{pull.head}^")
        return "echo fixed >> src/a/one.py"

    lab.model.answer = fixing_by(fix)
    oops = hub.push(pull.head, "echo secret > oops")
    hub.say(pull, "writer", "Please fix it")
    [reply] = until(lambda: replies(pull))
    if meanwhile == "merge":
        assert ("before a fix was ready" in reply, hub.bare.git("rev-parse", pull.head)) == (True, oops)
        assert "before a fix was ready" in lab.call(lab.wait(run_id).run_id, "units")[0].note
    else:
        assert ("oops" in hub.files(pull), "fixed" in hub.bare.git("show", f"{pull.head}:src/a/one.py")) == (
            False,
            True,
        )


@pytest.mark.ci_only
def test_a_refusal_holds_up_only_its_part_and_a_closed_part_blocks_the_one_above(lab, hub):
    body = "for (const key of args) await unit(key, `sed -i s/old/new/ ${key}`)"
    run(lab, body, args=["src/a/one.py", "src/b/three.py", "src/c/four.py"], branch="work")
    refusals = [(422, {"message": "Validation Failed"})]
    hub.trouble = lambda method, path: (
        refusals.pop() if (method, path[-6:]) == ("POST", "/pulls") and refusals else None
    )
    run_id = start(lab, hub, {"unattended": True}, fullCheck="grep -q new src/b/three.py || grep -q old src/c/four.py")
    opened(hub, 2)
    hub.end(hub.pulls[0])
    until(lambda: lab.status(run_id).units == {"blocked": 3})
    assert "Validation Failed" in lab.call(run_id, "units")[0].note


@pytest.mark.ci_only
def test_a_review_that_no_agent_could_answer_is_tried_again_by_a_resume(lab, hub):
    migrated(lab)
    lab.model.answer = lambda _: fail(400)
    run_id = start(lab, hub, **ONE_PART)
    hub.say(pull := opened(hub), "writer", "Please fix it")
    until(lambda: "needs a person" in "".join(replies(pull)))
    lab.model.answer = fixing_by(lambda _: "echo fixed >> src/a/one.py")
    after_looks(hub)
    assert len(replies(pull)) == 1
    lab.call(lab.call(run_id, "stop").run_id, "resume")
    until(lambda: "fixed" in hub.bare.git("show", f"{pull.head}:src/a/one.py"))


@pytest.mark.ci_only
def test_a_push_to_one_part_is_kept_while_another_parts_fix_comes_and_goes(lab, hub):
    migrated(lab)
    start(lab, hub, maxUnits=2, **ONE_PART)
    quick, slow, pushed = opened(hub, 2), hub.pulls[0], []

    def fix(prompt):
        if "slowly" in prompt:
            pushed.append(hub.push(slow.head, "echo mine > note"))
            until(lambda: replies(quick))
        until(lambda: pushed)
        return "echo fixed > fixed"

    lab.model.answer = fixing_by(fix)
    with hub.lock:
        hub.say(slow, "writer", "Fix it slowly")
        hub.say(quick, "writer", "Fix it")
    until(lambda: replies(slow))
    assert {"note", "fixed"} <= set(hub.files(slow))
