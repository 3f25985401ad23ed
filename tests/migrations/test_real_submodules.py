"""Worktrees of a repository that has submodules."""

import shutil
from pathlib import Path

import pytest

from support.lab import cached_only, until
from support.model import echo, turns, use
from support.units import isolated, resume, run, sh, warnings

pytestmark = cached_only


@pytest.fixture
def repo(lab):
    """`vendor` holds `deep`, and has a later commit tagged v2. `unused` is not initialised. No origin is left."""
    lab.workspace.commit(**{"a.txt": "a\n"})
    sh(
        lab.workspace,
        """export GIT_ALLOW_PROTOCOL=file
        git init -qb main ../deep; (cd ../deep; echo deep > d.txt; git add -A; git commit -qm deep)
        git init -qb main ../lib; (cd ../lib; echo old > lib.txt; git submodule add -q ../deep; git add -A
          git commit -qm one; echo new > lib.txt; git commit -qam two; git tag v2; git reset -q --hard HEAD^)
        git submodule add -q ../lib vendor; git submodule add -q ../deep unused; git commit -qm add
        git submodule update -q --init --recursive; git submodule deinit -q unused; rm -rf ../lib ../deep""",
    )
    return lab.workspace


def test_submodules_are_filled_and_a_moved_one_merges(lab, repo):
    look = "cat vendor/lib.txt vendor/deep/d.txt; ls -A unused; git status -s; git -C vendor/deep log --format=%s"
    body = f"""return [await unit('look', '{look}; git submodule status --recursive | cut -c1 | tr " " =; touch b'),
        await unit('bump', 'git -C vendor checkout -q v2', 'cat vendor/lib.txt vendor/deep/d.txt'),
        await unit('drop', 'cat vendor/lib.txt; git rm -q vendor', 'test ! -e vendor')]"""
    looked, bumped, dropped = run(lab, body).result
    assert looked["said"].split() == ["old", "deep", "deep", "-", "=", "="]
    assert (bumped["check"]["stdout"], dropped["said"], dropped["merged"]) == ("new\ndeep\n", "new", True)
    assert repo.git("rev-parse", "out^:vendor") == repo.git("-C", "vendor", "rev-parse", "v2")
    assert repo.git("ls-tree", "--name-only", "out").split() == [".gitmodules", "a.txt", "b", "unused"]
    assert (repo.git("status", "--porcelain"), repo.git("for-each-ref", "refs/perdure/pins")) == ("", "")


def test_a_change_in_a_submodule_is_refused_and_kept_for_a_resume(lab, repo):
    units = """const done = [await unit('edit', 'echo mine > vendor/deep/d.txt; touch top'),
        await unit('commit', 'cd vendor; echo x > lib.txt; git commit -qam x; cd ..; git commit -qam bump'),
        await unit('side', 'cd vendor; echo x > lib.txt; git stash -q'), await unit('empty', 'echo x > unused/f')]"""
    first = run(lab, units + "; return done.map(each => each.error)")
    reasons = [
        "vendor is a submodule with changes to deep",
        *["vendor is a submodule with new commits"] * 2,
        "unused has",
    ]
    assert [reason in error for reason, error in zip(reasons, first.result, strict=True)] == [True] * 4
    assert (first.status, repo.read("vendor/deep/d.txt")) == ("degraded", "deep\n")
    assert warnings(lab, first).count("It is kept") == 4
    again = resume(lab, first, "return await unit('edit', 'cat vendor/deep/d.txt; git -C vendor/deep checkout -q .')")
    assert (again.result["said"], again.result["merged"], repo.git("show", "out:top")) == ("mine", True, "")


@pytest.mark.parametrize("leave", ["git submodule deinit -qf vendor", "find vendor -mindepth 1 -delete"])
def test_a_commit_in_an_emptied_submodule_is_refused(lab, repo, leave):
    commit = "cd vendor; echo x > lib.txt; git commit -qam x; cd ..; git commit -qam bump"
    summary = run(lab, f"return await unit('a', '{commit}; {leave} || true')")
    assert "vendor is a submodule with new commits" in summary.result["error"]


def test_the_pins_of_a_kept_worktree_go_when_it_has_been_deleted(lab, repo):
    first = run(lab, "return await unit('edit', 'echo mine > vendor/lib.txt')")
    assert repo.git("for-each-ref", "refs/perdure/pins")
    shutil.rmtree(Path(first.result["error"].rpartition("kept: ")[2]).parent)
    resume(lab, first, "return 1")
    assert repo.git("for-each-ref", "refs/perdure/pins") == ""


def test_an_isolated_agents_change_in_a_submodule_is_named_and_kept(lab, repo):
    summary = isolated(lab, "echo mine > vendor/lib.txt; echo b > b.txt")
    assert "vendor is a submodule with changes to lib.txt" in warnings(lab, summary)
    assert [file.read_text() for file in lab.home.path.glob("trees/*/*/files/vendor/lib.txt")] == ["mine\n"]
    assert repo.git("diff", "--name-only", "main", summary.branches[0].name) == "b.txt"


def test_a_stopped_isolated_agent_finds_its_change_in_a_submodule_on_resume(lab, repo):
    edit = "echo mine > vendor/lib.txt; touch /tmp/edited; sleep 100"
    lab.model.answer = turns(use("Bash", command=edit), use("Bash", command="cat vendor/lib.txt"), echo)
    run_id = lab.start("return await agent('work', { isolation: 'worktree' })")
    until(lambda: list(lab.home.path.glob("tmp/*/edited")))
    lab.call(run_id, "stop")
    assert lab.resume(lab.wait(run_id)).result.strip() == "mine"


def test_a_refused_merge_brings_the_branchs_submodule_into_the_worktree(lab, repo):
    body = """const late = perdure.worktree({ key: 'late' })
        await sh(late, 'touch late'); await unit('bump', 'git -C vendor checkout -q v2')
        await merge(late, 'false')
        return [await sh(late, 'cat vendor/lib.txt; git status -s'), (await merge(late)).merged]"""
    assert run(lab, body).result == ["new\nA  late", True]
    assert repo.git("rev-parse", "out:vendor") == repo.git("-C", "vendor", "rev-parse", "v2")


def test_a_submodule_that_lacks_its_commit_is_warned_of_before_any_call(lab, repo):
    sh(repo, f"git update-index --cacheinfo 160000,{'1' * 40},vendor; git commit -qm pulled")
    assert "The submodule vendor is empty in worktrees" in warnings(lab, run(lab, "return 'no worktree is used'"))
    assert list(lab.home.path.glob("trees/*")) == []


def test_an_agent_cannot_configure_a_submodule_that_the_engine_reads(lab, repo):
    body = "return (await unit('a', 'git -C vendor/deep config core.fsmonitor x 2>/dev/null || echo refused')).said"
    assert run(lab, body).result == "refused"
