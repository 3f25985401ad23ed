"""What the store keeps of a run's files, on one machine."""

import json
import shutil

import pytest

from perdure.common.errors import Refused
from support.lab import cached_only, until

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


def in_a_clone(lab, body):
    lab.workspace.commit(a="old")
    return lab.start(body, allow_exec=True, branch="work", workspace=None, repo=lab.workspace.path)


def on_branch(lab, run_id):
    lab.call(run_id, "fetch", clone=lab.workspace.path)
    return lab.workspace.git("show", "work:a")


def test_a_worktree_that_has_only_been_read_is_rebuilt_on_its_own_base(lab):
    body = """
        const [a, b] = ['a', 'b'].map(key => perdure.worktree({ key }))
        await agent('read', { worktree: a })
        await perdure.exec('echo b > a', { worktree: b }); await perdure.merge(b)
        await perdure.ask('Go on?')
        return (await perdure.exec('cat a', { worktree: a })).stdout"""
    lab.wait(run_id := in_a_clone(lab, body))
    shutil.rmtree(lab.home.checkouts)
    assert (answered(lab, run_id).result, on_branch(lab, run_id)) == ("old", "b")


def test_a_resume_does_a_worktree_again_if_its_ref_is_not_here(lab):
    lab.workspace.commit(a="old")
    lab.wait(run_id := lab.start(EDIT, allow_exec=True, branch="work"))
    [kept] = (stopped := lab.call(run_id, "stop")).trees
    lab.workspace.git("update-ref", "-d", kept.ref)
    assert (answered(lab, lab.resume(stopped).run_id).result, lab.workspace.git("show", "work:a")) == (True, "new")


@pytest.mark.parametrize("is_repeatable", [True, False])
def test_a_command_whose_checkout_vanishes_under_it_never_succeeds_without_its_work(lab, is_repeatable):
    body = f"""
        const worktree = perdure.worktree({{ key: 'a' }})
        await perdure.exec('echo new > a; touch began; sleep 2', {{ worktree, repeatable: {str(is_repeatable).lower()} }})
        await perdure.merge(worktree)"""
    run_id = in_a_clone(lab, body)
    until(lambda: list(lab.home.path.glob("trees/*/*/files/began")))
    shutil.rmtree(lab.home.checkouts)
    summary = lab.wait(run_id)
    assert on_branch(lab, run_id) == "new" if is_repeatable else summary.error.code == "outcome_unknown"


@pytest.mark.parametrize(
    ("command", "said"),
    [('git branch "$(printf "caf\\351")"', "not UTF-8"), ("echo /usr > .git/objects/info/alternates", "outside the")],
)
def test_a_repository_that_cannot_be_kept_is_named_and_left_alone_by_gc(lab, command, said):
    summary = lab.wait(in_a_clone(lab, f"await perdure.exec({json.dumps(command)})"))
    assert any(said in event.get("message", "") for event in lab.events(summary.run_id))
    assert any("The checkout is kept" in warning for warning in lab.json("gc")["warnings"])
