"""What the store keeps of a run's files, on one machine."""

import shutil

import pytest

from perdure.common.errors import Refused
from support.lab import cached_only

pytestmark = cached_only
EDIT = """
    const worktree = perdure.worktree({ key: 'a' })
    await perdure.exec('echo new > a', { worktree })
    await perdure.ask('Go on?')
    return (await perdure.merge(worktree)).merged"""


def answered(lab, run_id):
    lab.call(run_id, "answer", value="yes")
    return lab.wait(run_id)


def test_a_worktree_that_has_vanished_is_never_made_afresh_and_a_resume_does_it_again(lab):
    lab.workspace.commit(a="old")
    lab.wait(run_id := lab.start(EDIT, allow_exec=True, branch="work"))
    shutil.rmtree(lab.home.path / "trees")
    failed = answered(lab, run_id)
    assert (failed.error.code, lab.workspace.git("branch", "--list", "work")) == ("worktree_lost", "")
    assert (lab.resume(failed).result, lab.workspace.git("show", "work:a")) == (True, "new")


def test_a_checkout_that_has_vanished_is_built_again(lab):
    lab.workspace.commit(a="old")
    lab.wait(run_id := lab.start(EDIT, allow_exec=True, branch="work", workspace=None, repo=lab.workspace.path))
    [ref] = lab.call(run_id, "fetch", clone=lab.workspace.path).refs
    assert lab.workspace.git("show", f"{ref}:a") == "new"
    for folder in ("trees", "checkouts"):
        shutil.rmtree(lab.home.path / folder)
    assert answered(lab, run_id).result is True
    lab.cli("fetch", run_id)
    assert lab.workspace.git("show", "work:a") == "new"


def test_fetch_moves_no_branch_that_has_other_commits(lab):
    lab.workspace.commit(a="old")
    lab.wait(run_id := lab.start(EDIT, allow_exec=True, branch="work", workspace=None, repo=lab.workspace.path))
    answered(lab, run_id)
    lab.workspace.commit(b="mine")
    lab.workspace.git("branch", "work")
    done = lab.cli("fetch", run_id)
    assert ("has other commits" in done.stderr, lab.workspace.git("show", "work:b")) == (True, "mine")
    assert lab.workspace.git("show", f"refs/perdure/fetched/{run_id}/heads/work:a") == "new"


def test_work_that_the_store_cannot_keep_is_named_and_never_rebuilt_without(lab):
    lab.workspace.commit(a="old")
    nested = "git init -q inner && cd inner && echo x > x && git add x && git commit -qm x"
    body = f"await perdure.exec('{nested}'); await perdure.ask('?'); await agent('a')"
    lab.wait(run_id := lab.start(body, allow_exec=True, workspace=None, repo=lab.workspace.path))
    assert any("store cannot keep" in event.get("message", "") for event in lab.call(run_id, "history").events)
    shutil.rmtree(lab.home.checkouts)
    paused = answered(lab, run_id)
    assert (paused.status, "only on the disk of" in paused.reason, lab.model.requests) == ("paused", True, [])


def test_fetch_says_where_the_branch_of_a_plain_workspace_is(lab):
    with pytest.raises(Refused, match="did not use --repo"):
        lab.call(lab.run("return 1").run_id, "fetch")
