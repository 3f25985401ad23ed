"""`perdure.pick`, `commit`, `about` and `discard`, as a script of one's own would use them."""

import pytest

from perdure.testing import run_script
from support.lab import cached_only, script
from support.scripted_migration import ARGS
from support.units import resume, run

RESOLVE = """
    const { upstream, commits } = await perdure.commits({ upstream: 'main' })
    const { conflict } = await perdure.pick({ onto: upstream, commits: commits.map(each => each.commit) })
    const worktree = perdure.worktree({ key: 'fix', from: conflict.draft })
    await agent('resolve', { worktree })
    const markers = await sh(worktree, 'grep -c "^<<<<<<<" a; echo both > a')
    const { files } = await perdure.diff(worktree)
    const { commit } = await perdure.commit(worktree, { amend: true })
    const picked = await perdure.pick({ onto: commit, branch: 'out-part', check: 'grep both a' })
    return [conflict.files, markers, files.length, picked.picked]"""


def test_a_conflict_is_resolved_in_its_draft_and_a_resume_pays_for_nothing_again(lab):
    space = lab.workspace
    space.commit(a="old\n")
    run(lab, "await unit('a', 'echo new > a')")
    space.commit(a="theirs\n")
    first = run(lab, RESOLVE)
    assert first.result == resume(lab, first, RESOLVE).result == [["a"], "1", 1, True]
    assert (lab.model.requests, space.git("show", "out-part:a")) == ([], "both")
    assert space.git("log", "--format=%(trailers:key=Perdure-Key,valueonly)", "main..out-part") == "a"


@cached_only
def test_no_other_branch_is_moved_and_mistakes_are_named(lab):
    lab.workspace.commit(a="a")
    lab.workspace.git("branch", "out-mine")
    lab.workspace.commit(a="b")
    body = """
        const { upstream: onto } = await perdure.commits({ upstream: 'main' })
        const mistakes = [
          () => perdure.pick({ onto, branch: 'out-mine' }),
          () => perdure.pick({ onto, branch: 'main' }),
          () => perdure.pick({ onto: 'main' }),
          () => perdure.pick({ onto, commits: ['1'.repeat(40)] }),
          () => perdure.exec('true', { worktree: perdure.worktree({ from: '1'.repeat(40) }) }),
          () => perdure.commit(perdure.worktree(), {}),
          () => perdure.discard(perdure.worktree({ key: 'kept' })),
        ]
        return await Promise.all(mistakes.map(make => make().catch(error => error.code)))"""
    assert run(lab, body).result == ["branch_exists", *["invalid_option"] * 6]
    assert lab.workspace.git("show", "out-mine:a") == "a"


@cached_only
def test_a_description_stays_with_its_migration(lab):
    lab.workspace.commit(a="a")
    run(lab, "await perdure.about({ goal: 'é' }); await unit('a', 'echo b > a')")
    lab.workspace.git("branch", "copy", "out")
    found = [run(lab, "return await perdure.about()", branch=name).result for name in ("out", "copy", "other")]
    assert found == [{"goal": "é"}, {"goal": "é"}, None]


@cached_only
@pytest.mark.parametrize("name", ["migrate", "deliver"])
def test_following_and_delivering_touch_nothing_with_stub(lab, name):
    lab.workspace.commit(a="a")
    args = ARGS if name == "migrate" else {"fullCheck": "true", "pullRequest": True}
    assert lab.run(name=name, args=args | {"upstream": "origin/main"}, stub=True).status == "completed"
    assert lab.workspace.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"


def test_a_test_can_answer_each_new_call():
    body = """
        const { upstream, stale } = await perdure.sync({ onto: 'main', label: 'sync' })
        const { commit } = await perdure.commit(perdure.worktree({ from: upstream }), { message: 'm' })
        return [stale[0].key, (await perdure.pick({ onto: commit, label: 'pick' })).picked]"""
    answers = {"sync": {"stale": [{"key": "a"}]}, "pick": {"picked": False}}
    assert run_script(script=script(body), answers=answers).result == ["a", False]
