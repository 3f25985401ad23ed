"""`perdure.sync`, on a real repository whose main moves."""

import os
import signal

import pytest

from support.lab import Folder, cached_only, until
from support.units import HELPERS, resume, run

SYNC = "return await perdure.sync({ onto: args?.onto ?? 'main', check: args?.check }).catch(e => [e.code, e.message])"
LINES = "".join(f"line {n}\n" for n in range(9))


@pytest.fixture
def space(lab):
    """Its branch `out` has a unit for each of the files a, b and c."""
    lab.workspace.commit(**{name: f"old\n{name}\n{LINES}" for name in "abc"})
    run(lab, "for (const key of 'abc') await unit(key, `sed -i s/old/new/ ${key}`)")
    return lab.workspace


def sync(lab, **args):
    return run(lab, SYNC, args=args).result


def keys(lab):
    return sorted(run(lab, "return await perdure.merged()").result)


def by_hand(space, **files):
    space.git("checkout", "-q", "out")
    space.commit(**files)
    space.git("commit", "-q", "--amend", "-m", "Mend by hand", "--author", "A Person <person@example.invalid>")
    space.git("checkout", "-q", "main")


def test_the_branch_moves_onto_main_with_a_persons_commit_and_the_old_tip_is_kept(lab, space):
    by_hand(space, note="mine")
    old = space.git("rev-parse", "out")
    space.git("mv", "b", "moved")
    space.commit(added="x")
    synced = sync(lab, check="test -f added")
    assert (synced["commit"], synced["upstream"]) == tuple(space.git("rev-parse", "out", "main").split())
    assert (space.git("rev-parse", synced["before"]), synced["landed"], synced["stale"]) == (old, [], [])
    assert [(each["from"], each["path"]) for each in synced["moved"]] == [("b", "moved")]
    assert {each["path"] for each in synced["files"]} == {"added", "moved"}
    assert space.git("log", "--format=%an", "main..out").split("\n") == ["A Person", "test", "test", "test"]
    assert (space.git("show", "out:moved")[:3], keys(lab)) == ("new", ["a", "b", "c"])
    assert sync(lab) == synced | {"before": None, "files": []}


LANDINGS = {
    "merged": [("merge", "-q", "--no-ff", "-m", "Take it", "out~2")],
    "picked": [("cherry-pick", "out~2")],
    "squashed": [("merge", "-q", "--squash", "out~2"), ("commit", "-qm", "Take it")],
}


@cached_only
@pytest.mark.parametrize("how", LANDINGS)
def test_a_unit_that_main_has_taken_stays_done_though_main_then_changes_its_line(lab, space, how):
    for command in LANDINGS[how]:
        space.git(*command)
    space.commit(a=space.read("a").replace("new", "newer"))
    assert sync(lab)["landed"] == ["a"]
    space.commit(other="x")
    synced = sync(lab)
    assert (synced["landed"], synced["stale"], keys(lab)) == (["a"], [], ["a", "b", "c"])
    assert space.git("diff", "--name-only", "main", "out").split() == ["b", "c"]
    details = run(lab, "return await perdure.merged({ details: true })").result
    assert [file["path"] for file in details[0]["files"]] == ["a"]


@pytest.mark.ci_only
@cached_only
def test_a_unit_that_conflicts_or_fails_is_given_back_until_it_is_done_again(lab, space):
    before = run(lab, "return (await perdure.commits({ upstream: 'main' })).commits").result
    space.commit(a=space.read("a").replace("old", "odd"), rule="b")
    synced = sync(lab, check="if grep -q new $(cat rule); then echo b is wrong; exit 1; fi")
    stale = {each["key"]: each for each in synced["stale"]}
    assert {key: (each["why"], each["isNew"]) for key, each in stale.items()} == {
        "a": ("conflict", True),
        "b": ("check", True),
    }
    assert ("-old\n+new" in stale["a"]["patch"], stale["b"]["detail"], keys(lab)) == (True, "b is wrong", ["c"])
    run(lab, "await unit('a', 'sed -i s/odd/new/ a')")
    assert sync(lab)["stale"] == [stale["b"] | {"isNew": False}]
    [_, redone] = run(lab, "return (await perdure.commits({ upstream: 'main' })).commits").result
    assert redone["replaces"] == [each["change"] for each in before if each["keys"] == ["a"]]


@cached_only
def test_a_unit_with_two_commits_goes_as_a_whole(lab, space):
    run(lab, "await unit('a', 'echo last >> a')")
    space.commit(a=space.read("a") + "theirs\n")
    [stale] = sync(lab)["stale"]
    assert ("+new" in stale["patch"], "+last" in stale["patch"], keys(lab)) == (True, True, ["b", "c"])


@cached_only
def test_a_unit_that_undoes_part_of_another_is_not_taken_to_have_landed(lab, space):
    run(lab, "await unit('undo', 'sed -i s/new/old/ a')")
    space.commit(other="x")
    assert (sync(lab)["landed"], space.git("show", "out:a")[:3]) == ([], "old")


@cached_only
@pytest.mark.parametrize("theirs", ["note", "rule"])
def test_a_persons_commit_that_conflicts_or_fails_keeps_the_branch_where_it_is(lab, space, theirs):
    by_hand(space, note="mine")
    old = space.git("rev-parse", "out")
    space.commit(**{theirs: "theirs"})
    summary = run(lab, SYNC, args={"check": "! { test -f rule && test -f note; }"})
    assert (summary.status, summary.result[0], space.git("rev-parse", "out")) == ("degraded", "sync_conflict", old)
    assert "A Person's commit" in summary.result[1]


@cached_only
def test_a_merge_of_main_is_flattened_unless_a_person_changed_something_in_it(lab, space):
    for is_by_hand in (False, True):
        space.commit(other=str(is_by_hand))
        space.git("checkout", "-q", "out")
        space.git("merge", "-q", "--no-commit", "main")
        space.commit(**{"kept": "mine"} if is_by_hand else {})
        space.git("checkout", "-q", "main")
        space.commit(later=str(is_by_hand))
        sync(lab)
        assert space.git("rev-list", "--count", "--merges", "main..out") == ("2" if is_by_hand else "0")
    assert space.git("diff", "--name-only", "main", "out").split() == ["a", "b", "c", "kept"]


@cached_only
def test_a_reverted_unit_stays_undone_and_holds_nothing_up(lab, space):
    space.git("checkout", "-q", "out")
    space.git("revert", "--no-edit", "out~2", "out~1")
    space.git("checkout", "-q", "main")
    space.commit(a=space.read("a").replace("old", "odd"))
    assert (sync(lab)["stale"], keys(lab)) == ([], ["c"])


@cached_only
def test_a_rewritten_main_gives_a_landed_unit_back_and_what_it_dropped_stays_out(lab, space):
    first = space.git("rev-parse", "main")
    space.commit(secret="x")
    space.git("cherry-pick", "out~2")
    assert sync(lab)["landed"] == ["a"]
    space.git("reset", "-q", "--hard", first)
    space.commit(other="x")
    assert (sync(lab)["landed"], keys(lab)) == ([], ["a", "b", "c"])
    assert space.git("diff", "--name-only", "main", "out").split() == ["a", "b", "c"]


@cached_only
def test_a_sync_says_why_it_cannot_move_the_branch(lab, space):
    space.commit(other="x")
    old = space.git("rev-parse", "out")
    assert sync(lab, check="! test -f other")[0] == "upstream_failing"
    assert [sync(lab, onto=name)[0] for name in ("nowhere", "--all", "out")] == ["no_upstream"] * 3
    space.git("remote", "add", "origin", str(lab.root / "gone"))
    assert sync(lab, onto="origin/main")[0] == "fetch_failed"
    space.git("checkout", "-q", "out")
    assert (sync(lab)[0], space.git("rev-parse", "out")) == ("branch_checked_out", old)


@cached_only
def test_a_sync_fetches_and_keeps_commits_that_were_never_pushed(lab, tmp_path):
    space, remote = lab.workspace, Folder(tmp_path / "remote")
    remote.commit(a="old")
    space.git("clone", "-q", "../remote", ".")
    space.commit(unpushed="x")
    remote.commit(later="x")
    run(lab, "await unit('a', 'echo new > a'); await perdure.sync({ onto: 'origin/HEAD' })")
    assert space.git("rev-parse", "origin/main") == remote.git("rev-parse", "main")
    assert space.git("diff", "--name-only", "origin/main", "out").split() == ["a", "unpushed"]


@cached_only
def test_a_resume_does_not_reuse_the_merge_of_a_unit_that_its_sync_gives_back(lab):
    lab.workspace.commit(a="old\n")
    body = "await perdure.sync({ onto: 'main' }); return (await unit('a', 'echo new > a')).merged"
    first = run(lab, body)
    lab.workspace.commit(a="odd\n")
    assert (resume(lab, first, body).result, lab.workspace.git("show", "out:a")) == (True, "new")


@pytest.mark.ci_only
@cached_only
def test_a_sync_that_is_killed_in_its_check_moves_the_branch_once(lab, space, tmp_path):
    space.commit(a="theirs")
    check = f"if mkdir {tmp_path}/began; then sleep 600; fi"
    options = {"allow_exec": True, "branch": "out", "writable": [tmp_path]}
    run_id = lab.start(HELPERS + SYNC, args={"check": check}, **options)
    until((tmp_path / "began").exists)
    os.kill(lab.pid("worker"), signal.SIGKILL)
    assert [each["key"] for each in lab.wait(run_id).result["stale"]] == ["a"]
    assert space.git("rev-list", "--count", "main..out") == "2"


@cached_only
def test_a_persons_commit_survives_a_merge_into_main_that_was_undone(lab, space):
    by_hand(space, note="mine")
    space.git("merge", "-q", "--ff-only", "out")
    space.git("reset", "-q", "--hard", "HEAD@{1}")
    space.commit(other="x")
    sync(lab)
    assert space.git("diff", "--name-only", "main", "out").split() == ["a", "b", "c", "note"]


@cached_only
def test_a_revert_that_holds_other_work_is_not_dropped_with_its_unit(lab, space):
    space.git("checkout", "-q", "out")
    space.git("revert", "--no-edit", "out~2")
    space.write("note", "mine")
    space.git("add", "note")
    space.git("commit", "-q", "--amend", "--no-edit")
    space.git("checkout", "-q", "main")
    space.commit(a=space.read("a").replace("old", "odd"))
    assert (sync(lab)[0], space.git("show", "out:note")) == ("sync_conflict", "mine")
