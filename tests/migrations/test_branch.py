"""The run's branch is the user's: what perdure does after each thing that a person can do to it."""

import os
import signal
import sqlite3
from contextlib import closing

import pytest

from perdure.client import Refused
from support.lab import cached_only, until
from support.units import HELPERS, resume, run, sh

pytestmark = cached_only

# Each of the args is a key to migrate unless it is done, or "?" to wait for the test. All commits share a subject.
WORK = """
    const work = async (key, attempt) => {
      const worktree = perdure.worktree({ key, attempt })
      await sh(worktree, `echo migrated >> ${key}`)
      await perdure.merge(worktree, { message: 'Migrate' })
      perdure.unit(key, { state: 'merged' })
    }
"""
MIGRATE = f"""{WORK}
    const did = []
    for (const key of args) {{
      if (key == '?') await perdure.ask('Go on?')
      else if (!(await perdure.merged()).includes(key)) await work(key), did.push(key)
    }}
    return did.join('')
"""
COMMIT = "echo mine > mine; git add mine; git commit -qm mine"
MOVE_MAIN = "git switch -q main; echo news > news; git add news; git commit -qm news; git switch -q out"
REBASE = f"{MOVE_MAIN}; git rebase -q main"
REVERT_A = "git revert --no-edit $(git log --format=%H --grep='Key: a' out)"
FORGET = "git for-each-ref --format='delete %(refname)' refs/perdure | git update-ref --stdin"


@pytest.fixture
def repo(lab):
    lab.workspace.commit(a="", b="", c="", d="")
    return lab.workspace


def migrate(lab, steps, **options):
    return run(lab, MIGRATE, args=list(steps), **options)


def waiting(lab, steps, body=MIGRATE, **options):
    run_id = lab.start(HELPERS + body, **{"args": list(steps), "allow_exec": True, "branch": "out", **options})
    assert lab.wait(run_id).status == "waiting"
    return run_id


def go_on(lab, run_id):
    lab.call(run_id, "answer", value="yes")
    return lab.wait(run_id)


def on_branch(repo, command):
    sh(repo, f"git switch -q out; {command}; git switch -q main")


def migrated(repo, branch="out"):
    """Each file's name, once for every time that it has been migrated."""
    return "".join(name * repo.git("show", f"{branch}:{name}").count("migrated") for name in "abcd")


KEEPING = {
    "commit": (COMMIT, "mine"),
    "rebase": (REBASE, "news"),
    "merge of main": (f"{MOVE_MAIN}; git merge -q --no-edit main", "news"),
}


@pytest.mark.parametrize("name", KEEPING)
def test_it_goes_on_from_a_persons_work_between_runs_and_during_one(lab, repo, name):
    action, file = KEEPING[name]
    migrate(lab, "a")
    on_branch(repo, action)
    run_id = waiting(lab, "ab?abc")
    on_branch(repo, action.replace(file, "later"))
    summary = go_on(lab, run_id)
    assert (summary.status, summary.result, migrated(repo)) == ("completed", "bc", "abc")
    assert {file, "later"} <= set(repo.git("ls-tree", "--name-only", "out").split())


@pytest.mark.parametrize("name", KEEPING)
def test_a_merge_that_waits_behind_a_checkout_is_put_on_top_of_the_persons_work(lab, repo, name):
    action, file = KEEPING[name]
    run_id = waiting(lab, "a?b?abc")
    repo.git("switch", "-q", "out")
    go_on(lab, run_id)
    assert (migrated(repo), repo.git("status", "--porcelain")) == ("a", "")
    on_branch(repo, action)
    summary = go_on(lab, run_id)
    assert (summary.status, summary.result, migrated(repo)) == ("completed", "abc", "abc")
    assert repo.git("show", f"out:{file}") == file


def test_a_waiting_merge_that_conflicts_gives_way_degrades_the_run_and_is_redone(lab, repo):
    body = WORK + "await work('b'); await perdure.ask('?'); await work('b', 2); await work('c'); await perdure.ask('!')"
    run_id = waiting(lab, "", body)
    repo.git("switch", "-q", "out")
    go_on(lab, run_id)
    on_branch(repo, "echo mine >> b; git commit -qam mine")
    summary = go_on(lab, run_id)
    assert (summary.status, [each.code for each in summary.failures]) == ("degraded", ["merge_lost"])
    assert migrated(repo) == "bc"
    assert (resume(lab, summary, body).status, migrated(repo)) == ("completed", "bbc")
    assert "mine" in repo.git("show", "out:b") and not repo.git("for-each-ref", "refs/perdure/displaced")


@pytest.mark.parametrize(
    ("action", "redone"),
    [
        (REVERT_A, "a"),
        (f"{REVERT_A}; git revert --no-edit HEAD", ""),
        (f"{REVERT_A}; {REBASE}", "a"),
        (f"{REVERT_A}; git revert --no-edit HEAD; {REBASE}", ""),
        (f"{REVERT_A}; {REBASE}; {FORGET}; git reflog expire --expire=now --all; git gc -q --prune=now", "a"),
        ("git reset -q --hard HEAD~", "b"),
        ("git reset -q --hard main", "ab"),
        ("GIT_EDITOR=true GIT_SEQUENCE_EDITOR='sed -i.old 2s/pick/squash/' git rebase -qi main", ""),
    ],
    ids=["revert", "reapply", "rebased revert", "rebased reapply", "pruned revert", "reset", "full reset", "squash"],
)
def test_a_unit_that_was_reverted_or_reset_is_not_done(lab, repo, action, redone):
    migrate(lab, "ab")
    on_branch(repo, action)
    assert (migrate(lab, "ab").result, migrated(repo)) == (redone, "ab")


@pytest.mark.parametrize(("action", "left"), [(REVERT_A, "bc"), ("git reset -q --hard HEAD~", "ac")])
def test_a_unit_that_leaves_during_a_run_is_not_reported_and_a_resume_redoes_it(lab, repo, action, left):
    run_id = waiting(lab, "ab?c")
    on_branch(repo, action)
    summary = go_on(lab, run_id)
    assert (summary.status, summary.units, migrated(repo)) == ("degraded", {"merged": 2, "failed": 1}, left)
    assert (lab.resume(summary).status, migrated(repo)) == ("completed", "abc")


def test_a_resume_after_a_reset_redoes_the_work_of_a_merge_that_looks_like_an_earlier_one(lab, repo):
    body = """for (const file of 'abc') {
        const worktree = perdure.worktree({ key: 'one key' })
        await sh(worktree, `echo migrated >> ${file}`)
        await perdure.merge(worktree) }"""
    first = run(lab, body)
    on_branch(repo, f"git reset -q --hard HEAD~; {REBASE}")
    second = resume(lab, first, body)
    assert (second.calls.reused, second.calls.live, migrated(repo)) == (4, 2, "abc")
    assert (resume(lab, second, body).calls.live, repo.git("rev-list", "--count", "main..out")) == (0, "3")


@pytest.mark.ci_only
def test_a_copy_pays_for_no_unit_and_a_later_migration_for_all(lab, repo):
    migrate(lab, "ab")
    sh(repo, "git branch copy out; git merge -q --ff-only out~")
    assert (migrate(lab, "abc", branch="copy").result, migrated(repo, "copy")) == ("c", "abc")
    assert (migrate(lab, "ad", branch="later").result, migrated(repo, "later")) == ("ad", "aad")
    on_branch(repo, "git merge -q --no-edit later; git branch mixed")
    assert (migrate(lab, "abd").result, migrate(lab, "abd", branch="mixed").result) == ("d", "d")


def test_a_branch_that_is_deleted_in_a_run_is_put_back_whole_or_the_run_says_so(lab, repo):
    run_id = waiting(lab, "a?b?")
    for _ in range(2):
        repo.git("branch", "-qD", "out")
        summary = go_on(lab, run_id)
        assert migrated(repo) == "ab"
    assert summary.status == "completed"
    run_id = waiting(lab, "c?")
    sh(repo, "git branch -qD out; git branch out/in-the-way")
    summary = go_on(lab, run_id)
    assert (summary.status, "refs/perdure/heads/out" in summary.failures[0].message) == ("degraded", True)


def test_deleting_the_branch_between_runs_starts_again(lab, repo):
    first = migrate(lab, "ab")
    repo.git("branch", "-qD", "out")
    assert (lab.resume(first, args=["b"]).result, migrated(repo)) == ("b", "b")


def test_a_second_run_is_refused_until_the_first_has_ended_or_been_terminated(lab, repo):
    stopped = migrate(lab, "a")
    first = waiting(lab, "b?")
    for second in (lambda: migrate(lab, "c"), lambda: lab.resume(stopped)):
        with pytest.raises(Refused, match=f"{first} is open"):
            second()
    assert run(lab, "", branch="other").status == "completed"
    assert lab.run("return await perdure.merged()", branch="out").result == ["a", "b"]
    lab.temporal(lambda client: client.get_workflow_handle(first).terminate())
    assert migrate(lab, "abc").result == "c"


def test_branches_that_are_not_a_migrations_are_refused(lab, repo):
    migrate(lab, "a")
    on_branch(repo, REBASE)
    migrate(lab, "b")
    sh(
        repo,
        """git update-ref refs/remotes/origin/trunk main; git symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/trunk
        git branch trunk out; git branch -qD out; git branch out main; git branch feature main""",
    )
    before = repo.git("for-each-ref")
    reasons = {
        "main": "default",
        "trunk": "default",
        "origin/trunk": "remote's",
        "feature": "no work",
        "out": "no work",
    }
    for branch, reason in reasons.items():
        with pytest.raises(Refused, match=reason):
            migrate(lab, "c", branch=branch)
    assert repo.git("for-each-ref") == before


def test_a_shallow_clone_of_the_branch_is_refused(lab, repo):
    migrate(lab, "ab")
    sh(repo, f"{FORGET}; git rev-parse out > .git/shallow")
    with pytest.raises(Refused, match="--unshallow"):
        migrate(lab, "abc")


def commit_as_the_first_release(repo, key, run_id):
    repo.write(key, "migrated\n")
    repo.git("commit", "-qam", f"Migrate {key}\n\nPerdure-Key: {key}\nPerdure-Run: {run_id}")


def test_a_branch_of_the_first_release_counts_as_it_did(lab, repo):
    sh(repo, "git update-ref refs/perdure/roots/out main; git switch -qc out")
    for key in "ab":
        commit_as_the_first_release(repo, key, "old")
    sh(repo, "git update-ref refs/perdure/heads/out out; git switch -q main")
    commit_as_the_first_release(repo, "d", "another")
    assert migrate(lab, "abc").result == "c"
    on_branch(repo, "git rebase -q main; git branch copy")
    assert (migrate(lab, "abcd").result, migrate(lab, "abcd", branch="copy").result) == ("d", "d")


def test_a_drop_keeps_other_work_and_an_old_tree_cannot_bring_the_unit_back(lab, repo):
    body = f"""{WORK}
        await work('a'); await work('b')
        const old = perdure.worktree({{ key: 'c' }})
        await sh(old, 'grep -q migrated a; echo migrated > c')
        await perdure.ask('?')
        const dropped = await perdure.drop(['a', 'unknown'])
        await perdure.merge(old)
        perdure.unit('a', {{ state: 'todo' }})
        return [dropped, await perdure.merged()]"""
    run_id = waiting(lab, "", body)
    on_branch(repo, f"{REVERT_A}; git revert --no-edit HEAD; {COMMIT} --author='Ann <ann@example.invalid>'")
    tip, summary = repo.git("rev-parse", "out"), go_on(lab, run_id)
    assert (summary.status, summary.result, migrated(repo)) == ("completed", [["a"], ["b", "c"]], "bc")
    assert repo.git("log", "--format=%an", "out", "--", "mine") == "Ann"
    assert tip in repo.git("for-each-ref", "refs/perdure/before")


@pytest.mark.parametrize(
    ("action", "code"),
    [
        ("echo more >> a; git commit -qam more; git switch -q main", "drop_conflict"),
        (
            'git reset -q --soft main; git commit -qm "$(git log --format=%B main..@{1})"; git switch -q main',
            "drop_conflict",
        ),
        ("git reset -q --hard main; git merge -q --no-ff --no-edit @{1}; git switch -q main", "drop_conflict"),
        ("true", "branch_checked_out"),
    ],
    ids=["built on", "squashed", "merged in", "checked out"],
)
def test_a_drop_that_cannot_be_clean_changes_nothing(lab, repo, action, code):
    run_id = waiting(
        lab, "", WORK + "await work('a'); await work('b'); await perdure.ask('?'); await perdure.drop(['a'])"
    )
    sh(repo, f"git switch -q out; {action}")
    tip = repo.git("rev-parse", "out")
    assert (go_on(lab, run_id).error.code, repo.git("rev-parse", "out")) == (code, tip)


def test_a_resume_never_reuses_a_merge_that_its_own_drop_has_undone(lab, repo):
    after = WORK + "await perdure.drop(['a']); await work('a')"
    assert (resume(lab, run(lab, after), after).status, migrated(repo)) == ("completed", "a")
    between = """const worktree = perdure.worktree({ key: 'b' })
        await sh(worktree, 'echo migrated >> b'); await perdure.drop(['b']); await perdure.merge(worktree)"""
    failed = lab.resume(run(lab, between))
    assert (failed.error.code, lab.resume(failed).status, migrated(repo)) == ("merge_failed", "completed", "ab")


@pytest.mark.ci_only
def test_a_worker_that_is_killed_in_a_drop_drops_once(lab, repo):
    body = WORK + "await work('a'); await work('b'); await perdure.ask('?'); return await perdure.drop(['a'])"
    run_id = waiting(lab, "", body)
    lock = repo.write(".git/refs/perdure/seen/out.lock", "")  # it holds the drop just before the branch moves
    lab.call(run_id, "answer", value="yes")
    until(lambda: repo.git("for-each-ref", "refs/perdure/before"))
    os.kill(lab.pid("worker"), signal.SIGKILL)
    lock.unlink(missing_ok=True)
    assert (lab.wait(run_id).result, migrated(repo)) == (["a"], "b")


def test_a_merge_that_was_stopped_as_it_landed_is_redone_after_a_reset(lab, repo):
    body = """const worktree = perdure.worktree({ key: 'a' })
        await sh(worktree, 'echo migrated >> a'); await perdure.ask('?'); await perdure.merge(worktree)"""
    run_id = waiting(lab, "", body)
    [tree] = lab.home.path.glob("trees/*/a-*/notes")
    chain = tree.parents[1].name
    repo.git("update-ref", ref := f"refs/perdure/trees/{chain[-12:]}/{tree.parent.name}", "main")
    lock = repo.write(f".git/{ref}.lock", "")  # it holds the merge between its verdict and its outcome
    lab.call(run_id, "answer", value="yes")
    with closing(sqlite3.connect(lab.home.store_file)) as store:
        query = """SELECT 1 FROM entries WHERE run_key = ? AND body LIKE '%"type":"verdict"%'"""
        until(lambda: store.execute(query, [chain]).fetchall())
    lab.temporal(lambda client: client.get_workflow_handle(run_id).terminate())
    os.kill(lab.pid("worker"), signal.SIGKILL)
    lock.unlink(missing_ok=True)
    repo.git("branch", "-f", "out", "main")
    assert (lab.resume(lab.status(run_id)).status, migrated(repo)) == ("completed", "a")
