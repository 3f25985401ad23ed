"""bugfix and docs end to end: a real repository, a real bug, a bare remote and a stand-in `gh`."""

import os
import signal
import sys
from pathlib import Path

import pytest

from support.lab import Folder, cached_only, until
from support.model import deliver, say, turns, use, use_all

BUGGY = "def mean(numbers):\n    return sum(numbers) // len(numbers)\n"
OLD_TEST = "import unittest\nfrom stats import mean\n\n\nclass Mean(unittest.TestCase):\n    def test_it(self):\n        self.assertEqual(mean([2, 4]), 3)\n"
NEW_TEST = OLD_TEST.replace("[2, 4]), 3", "[1, 2]), 1.5")
TITLE = "Keep the fraction of a mean $(touch hacked)"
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
    if "Do not fix the bug" in prompt:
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


@cached_only
def test_docs_finds_a_broken_link_in_its_own_pages_alone(lab):
    lab.workspace.commit(**{"old.md": "[gone](gone.md)", "docs/a b.md": ""})
    page = "[up](../old.md#top) [near](a%20b.md) [web](https://example.invalid) [here](#top) [lost](lost.md)"

    def answer(request):
        if "Mend what" in request.prompt:
            assert request.prompt.endswith("\ndocs/new page.md links to lost.md, which does not exist")
            return turns(use("Write", file_path="docs/lost.md", content="Found."), say("ok"))(request)
        written = deliver({"title": "Add a page", "summary": "", "examples": ["test -f old.md"]})
        steps = (use("Write", file_path="docs/new page.md", content=page), written)
        return turns(*steps)(request) if "StructuredOutput" in request.tools else say("notes")

    lab.model.answer = answer
    result = lab.run(name="docs", args={"topic": "it", "checks": [], "effort": "quick"}, allow_exec=True).result
    assert (result["problems"], lab.workspace.git("show", f"{result['branch']}:docs/lost.md")) == ([], "Found.")
