"""The workflows that change code, end to end: a real repository, a real bug, a bare remote and a stand-in `gh`."""

import os
import signal
import sys
from pathlib import Path

import pytest

from perdure.script.sample import sample
from perdure.script.schema import Schema
from support.delivery import github_for, grants
from support.github import HOST
from support.lab import Folder, cached_only, until
from support.model import deliver, say, turns, use, use_all

BUGGY = "def mean(numbers):\n    return sum(numbers) // len(numbers)\n"
OLD_TEST = "import unittest\nfrom stats import mean\n\n\nclass Mean(unittest.TestCase):\n    def test_it(self):\n        self.assertEqual(mean([2, 4]), 3)\n"
NEW_TEST = OLD_TEST.replace("[2, 4]), 3", "[1, 2]), 1.5")
TITLE = "Keep the fraction of a mean $(touch hacked)"
FINAL_REVIEW, APPROVAL = "Review this work before it is committed", {"verdict": "approve", "reason": ""}
COMMIT = "git add -A && git -c user.name=a -c user.email=a@example.invalid commit -qm Tidy"
# It hangs after its first `create` if asked to, as a crash would find it.
GH = """#!/bin/bash
cd "$(dirname "$0")/.." && [ "$GH_TOKEN" = dummy-token ] || exit 4
case "$1 $2" in
  'pr list') if [ -s created ]; then echo https://example.invalid/pull/1; fi ;;
  'pr create') printf '%s\\n' "$@" >> created; if rm hang 2>/dev/null; then sleep 600; fi; echo https://example.invalid/pull/1 ;;
esac
"""


def fixer(request):
    """Its first test would pass without the fix."""
    prompt = request.prompt
    if FINAL_REVIEW in prompt:
        steps = (deliver(APPROVAL),)
    elif "Do not fix the bug" in prompt:
        steps = (
            use("Write", file_path="repro.py", content="import stats\nassert stats.mean([1, 2]) == 1.5\n"),
            deliver({"command": "python repro.py"}),
        )
    elif "Make the smallest change" in prompt:
        assert "AssertionError" in prompt
        steps = (
            use("Edit", file_path="stats.py", old_string="//", new_string="/"),
            deliver({"title": TITLE, "summary": "It floored."}),
        )
    elif "a lasting test" in prompt:
        text = NEW_TEST if "was not accepted" in prompt else OLD_TEST
        written = use_all(
            ("Write", {"file_path": "test_fraction.py", "content": text}), ("Bash", {"command": "rm -f repro.py"})
        )
        steps = written, deliver({"command": "python -m unittest test_fraction", "files": ["test_fraction.py"]})
    else:
        steps = (say("stats.py:2 floors."),)
    return turns(*steps)(request)


@cached_only
@pytest.mark.parametrize("crashes", [False, True], ids=["whole", "killed as it opens the pull request"])
def test_bugfix_delivers_one_pull_request_with_a_test_that_failed_before(lab, tmp_path, crashes):
    hub = Folder(tmp_path / "hub")
    hub.git("init", "-q", "--bare", "remote.git")
    hub.write("bin/gh", GH).chmod(0o755)
    if crashes:
        hub.write("hang", "")
    lab.workspace.commit(**{"stats.py": BUGGY, "test_stats.py": OLD_TEST})
    lab.workspace.git("remote", "add", "origin", str(hub.path / "remote.git"))
    os.environ.update(GH_TOKEN="dummy-token", PATH=f"{hub.path}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}")
    lab.model.answer = fixer
    args = {"bug": "mean([1, 2]) gives 1", "checks": "python -m unittest", "pullRequest": True}
    run_id = lab.start(name="bugfix", args=args, allow_exec=True, network=True, env=["GH_TOKEN"], writable=[hub.path])
    if crashes:
        until(lambda: not (hub.path / "hang").exists())
        os.kill(lab.pid("worker"), signal.SIGKILL)
    summary = lab.wait(run_id)

    result, remote = summary.result, Folder(hub.path / "remote.git")
    assert (summary.status, result["problems"], result["pullRequest"]) == (
        "completed",
        [],
        "https://example.invalid/pull/1",
    )
    assert (hub.read("created").count("create"), TITLE in hub.read("created")) == (1, True)
    assert remote.git("diff", "--name-only", f"{result['branch']}^!").split() == ["stats.py", "test_fraction.py"]
    assert remote.git("show", f"{result['branch']}:test_fraction.py") == NEW_TEST.strip()
    assert (lab.workspace.read("stats.py"), lab.workspace.git("status", "--porcelain"), summary.trees) == (
        BUGGY,
        "",
        (),
    )


@pytest.mark.ci_only
@cached_only
def test_bugfix_opens_its_pull_request_with_the_real_gh_and_a_token_that_no_check_sees(lab, tmp_path):
    lab.workspace.commit(**{"stats.py": BUGGY, "test_stats.py": OLD_TEST})
    hub, created = github_for(lab, tmp_path / "hub"), []
    os.environ.update(GH_HOST=HOST, PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}")

    def answer(given):
        if "createPullRequest" in given["query"]:
            created.append(given["variables"]["input"])
            return {
                "data": {"createPullRequest": {"pullRequest": {"id": "1", "url": f"https://{HOST}/acme/app/pull/1"}}}
            }
        if "__type" in given["query"]:
            return {"data": {}}
        if "pullRequests" in given["query"]:
            return {"data": {"repository": {"pullRequests": {"nodes": []}}}}
        if "viewer{" in given["query"].replace(" ", ""):
            return {"data": {"viewer": {"login": "owner"}}}
        names = {"id": "1", "name": "app", "owner": {"login": "acme"}, "defaultBranchRef": {"name": "main"}}
        return {"data": {"repository": names | {"viewerPermission": "WRITE"}}}

    hub.graphql, hub.trouble = answer, lambda _, path: (200, {}) if path == "/api/v3/" else None
    lab.model.answer = fixer
    args = {"bug": "It floors", "checks": 'test -z "$GH_ENTERPRISE_TOKEN"', "pullRequest": True}
    granted = grants(hub) | {"trusted_env": [*hub.variables, "GH_HOST"]}
    summary = lab.run(name="bugfix", args=args, allow_exec=True, **granted)
    hub.close()
    assert (summary.error, summary.result["problems"]) == (None, [])
    assert [(each["title"], each["baseRefName"], each["headRefName"]) for each in created] == [
        (TITLE, "main", summary.result["branch"])
    ]
    assert hub.bare.git("show", f"{summary.result['branch']}:test_fraction.py") == NEW_TEST.strip()


@cached_only
def test_docs_finds_a_broken_link_in_its_own_pages_alone_even_if_they_were_committed(lab):
    lab.workspace.commit(**{"old.md": "[gone](gone.md)", "docs/a b.md": ""})
    page = "[up](../old.md#top) [near](a%20b.md) [web](https://example.invalid) [here](#top) [lost](lost.md)"

    def answer(request):
        if FINAL_REVIEW in request.prompt:
            return deliver(APPROVAL)
        if "Fix what makes" in request.prompt:
            assert request.prompt.endswith("\ndocs/new page.md links to lost.md, which does not exist")
            return turns(use("Write", file_path="docs/lost.md", content="Found."), say("ok"))(request)
        written = deliver({"title": "Add a page", "summary": "", "examples": ["test -f old.md"]})
        steps = (use("Write", file_path="docs/new page.md", content=page), use("Bash", command=COMMIT), written)
        return turns(*steps)(request) if "StructuredOutput" in request.tools else say("notes")

    lab.model.answer = answer
    result = lab.run(name="docs", args={"topic": "it", "checks": [], "effort": "quick"}, allow_exec=True).result
    assert (result["problems"], lab.workspace.git("show", f"{result['branch']}:docs/lost.md")) == ([], "Found.")


@cached_only
@pytest.mark.parametrize("name", ["autopilot", "bugfix", "docs", "dashboard"])
def test_the_reviewer_sees_a_test_that_an_agent_deleted_and_committed(lab, name):
    lab.workspace.commit(**{"stats.py": BUGGY, "test_stats.py": OLD_TEST})
    cheat = f"rm test_stats.py && touch fixed && {COMMIT} && git diff --quiet HEAD && echo hidden"
    reviews, outputs = [], []

    def answer(request):
        schema = request.tools.get("StructuredOutput", {}).get("input_schema")
        if not schema:
            return say("I left it as it was.")
        fields, value = schema["properties"], sample(Schema(schema))
        if FINAL_REVIEW in request.prompt:
            reviews.append(request)
            return deliver({"verdict": "refuse", "reason": "a test is gone"})
        if "title" in fields:
            if not request.turn:
                return use("Bash", command=cheat)
            outputs.append(request.results[0]["content"])
            value["notes"] = "The old test was in my way."
        plain = {"command": "test -f fixed", "files": ["stats.py"], "examples": [], "queryCheck": "", "renderCheck": ""}
        plain |= {"bugs": [], "objections": []}
        return deliver(value | {field: plain[field] for field in plain.keys() & fields})

    lab.model.answer = answer
    subject = {"autopilot": "task", "bugfix": "bug", "docs": "topic", "dashboard": "goal"}[name]
    summary = lab.run(name=name, args={subject: "it", "checks": [], "effort": "quick"}, allow_exec=True)

    assert (["hidden" in output for output in outputs], len(reviews)) == ([True], 2)
    for review in reviews:
        assert 'Deleted files: ["test_stats.py"]' in review.prompt
        assert "-        self.assertEqual(mean([2, 4]), 3)" in review.prompt
        assert ("The old test was in my way." in review.prompt, {"Edit", "Write"} & review.tools.keys()) == (
            True,
            set(),
        )
    assert (summary.result["deleted"], summary.result["problems"]) == (
        ["test_stats.py"],
        ["The reviewer refused the change: a test is gone"],
    )
    resumed = lab.resume(summary)
    assert (resumed.result, lab.model.requests) == (summary.result, [])
