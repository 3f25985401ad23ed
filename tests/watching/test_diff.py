"""A run's changes to code, through `RunHandle.diff` and `perdure diff`, on real repositories."""

import json
import os
import shutil
import subprocess

import pytest

from perdure.client import FileChange
from support import delivery
from support import scripted_migration as scripted
from support.lab import PERDURE, Folder, cached_only
from support.terminal import at_terminal
from support.units import isolated, require, resume, run, sh

pytestmark = cached_only
LINES = "".join(f"line {n}\n" for n in range(9))
EDIT = "await unit(key, `sed -i s/old/new/ ${key}`)"


def diff(lab, summary, **options):
    return lab.call(summary.run_id, "diff", **options)


def standings(found):
    return [(each.label, each.merged, [file.path for file in each.files]) for each in found.changes]


def piped(lab, *arguments):
    process = subprocess.run([PERDURE, "diff", *arguments], cwd=lab.workspace.path, env=lab.env, capture_output=True)
    return process.stdout, process.stderr.decode()


@pytest.fixture
def space(lab):
    lab.workspace.commit(**{name: f"old\n{name}\n{LINES}" for name in "abc"})
    return lab.workspace


def test_every_kind_of_file_is_listed_and_the_piped_patch_rebuilds_the_branch(lab, space):
    odd = (
        r"""printf 'caf\351\r\n' > $'sp ace\n"\377'; printf '\0\1' > image; printf 'x\e[2J' > é; git mv b moved; rm c"""
    )
    summary = run(
        lab,
        f"""await unit('a', 'sed -i s/old/new/ a'); await unit('same', 'true'); await unit(undefined, 'true')
        await unit('odd', {json.dumps(odd)})
        const keyless = perdure.worktree(); await sh(keyless, 'echo more >> a'); await perdure.merge(keyless, {{ label: 'more' }})
        await sh(perdure.worktree({{ key: 'left' }}), 'echo left > a')""",
    )
    found = diff(lab, summary)
    assert [(each.kind, each.label, each.unit, each.merged) for each in found.changes] == [
        ("merge", "a", "a", True),
        ("merge", "odd", "odd", True),
        ("merge", "more", None, True),
        ("worktree", "left", "left", False),
    ]
    assert set(found.changes[1].files) == {
        FileChange("c", "deleted", removed=11),
        FileChange("image", "added", binary=True),
        FileChange("moved", "renamed", old_path="b"),
        FileChange('sp ace\n"\ufffd', "added", added=1),
        FileChange("é", "added", added=1),
    }
    assert "+caf\ufffd\r\n" in found.changes[1].patch and (found.branch, found.warnings) == ("out", ())
    [cut], [bare] = (
        diff(lab, summary, unit="a", max_patch_chars=70).changes,
        diff(lab, summary, unit="a", patches=False).changes,
    )
    assert cut.truncated and cut.patch.endswith("\n") and found.changes[0].patch.startswith(cut.patch)
    assert (bare.patch, bare.files, diff(lab, summary, unit="same").changes) == (None, cut.files, ())

    shown = at_terminal(lab, "diff", summary.run_id)
    assert r"+x\x1b[2J" in shown.lines and "\x1b[2J" not in shown.raw
    assert f"left  not merged  {summary.trees[0].ref}" in shown.lines
    assert "  b → moved" in lab.cli("diff", summary.run_id, "odd", "--stat").stdout
    assert lab.json("diff", summary.run_id, "a")["changes"][0]["patch"] == found.changes[0].patch
    unknown = lab.cli("diff", summary.run_id, "lef")
    assert unknown.returncode == 2 and "Did you mean 'left'?" in unknown.stderr and "--stat" in unknown.stderr

    patch, said = piped(lab, summary.run_id)
    assert "leaves out 1 unmerged change: left" in said
    subprocess.run(["git", "apply", "--index"], input=patch, cwd=space.path, check=True)
    assert space.git("write-tree") == space.git("rev-parse", "out^{tree}")


def test_a_patch_that_git_would_apply_wrongly_comes_with_a_warning(lab, space):
    summary = run(lab, f"const key = 'a'; {EDIT}; await unit('move', 'mv a moved')")
    assert "as this patch does to a. Apply one unit at a time" in piped(lab, summary.run_id)[1]


def test_the_users_git_settings_run_nothing_and_change_nothing(lab, space, tmp_path):
    summary = run(lab, f"const key = 'a'; {EDIT}")
    before, program = diff(lab, summary), f"touch {tmp_path}/ran; cat"
    settings = {"diff.external": program, "diff.x.textconv": program, "core.pager": program, "color.ui": "always"}
    for key, value in (settings | {"diff.noprefix": "true", "diff.context": "0", "core.abbrev": "20"}).items():
        space.git("config", key, value)
    space.write(".gitattributes", "* diff=x\n")
    space.write(".git/info/attributes", "a -diff\n")
    Folder(tmp_path / "config").write("git/attributes", "* binary\n")
    os.environ |= {"XDG_CONFIG_HOME": str(tmp_path / "config"), "GIT_EXTERNAL_DIFF": program}
    assert diff(lab, summary) == before and "\n--- a/a\n" in before.changes[0].patch
    assert not (tmp_path / "ran").exists()


def test_a_file_of_git_crypt_stays_encrypted(lab, space):
    require("git-crypt")
    sh(space, "git-crypt init")
    space.commit(**{".gitattributes": "secret filter=git-crypt diff=git-crypt\n", "secret": "hunter1\n"})
    summary = run(
        lab, "await unit('a', 'echo hunter2 >> secret'); await sh(perdure.worktree(), 'echo hunter3 > secret')"
    )
    found = diff(lab, summary)
    assert [each.files for each in found.changes] == [(FileChange("secret", "modified", binary=True),)] * 2
    assert "hunter" not in str(found)


def test_an_isolated_agents_branch_is_one_change_from_the_base(lab, space):
    summary = isolated(lab, "echo one >> a; git commit -qam one; echo two >> b")
    [change] = diff(lab, summary).changes
    assert (change.kind, change.merged, change.ref) == ("branch", False, summary.branches[0].name)
    assert [(file.path, file.added) for file in change.files] == [("a", 1), ("b", 1)]
    assert b"\n+two\n" in piped(lab, summary.run_id)[0]


def test_a_resume_shows_the_earlier_runs_merges_and_the_earlier_run_not_the_later(lab, space):
    first = run(lab, f"for (const key of 'a') {EDIT}; perdure.unit('b', {{ state: 'failed' }})")
    second = resume(lab, first, f"for (const key of 'ab') {EDIT}")
    assert [(each.label, each.note) for each in diff(lab, second).changes] == [
        ("a", f"Merged by {first.run_id}."),
        ("b", None),
    ]
    assert standings(diff(lab, first)) == [("a", True, ["a"])]


def test_changes_are_followed_through_a_sync_a_landing_and_a_revert(lab, space):
    summary = run(lab, f"for (const key of 'abc') {EDIT}")
    space.git("cherry-pick", "out~2")
    space.commit(other="x")
    assert run(lab, "return await perdure.sync({ onto: 'main' })").result["landed"] == ["a"]
    sh(space, "git checkout -q out; git revert --no-edit HEAD; git checkout -q main")
    found = diff(lab, summary)
    assert standings(found) == [("a", True, ["a"]), ("b", True, ["b"]), ("c", False, ["c"])]
    assert [each.note for each in found.changes] == ["It has landed upstream.", None, "It is no longer on the branch."]
    assert found.changes[1].commit == space.git("rev-parse", "out~2")


def test_what_cannot_be_read_is_said_and_never_passes_for_no_changes(lab, space, tmp_path, monkeypatch):
    summary = run(lab, f"const key = 'a'; {EDIT}; await sh(perdure.worktree({{ key: 'left' }}), 'echo left > a')")
    whole = diff(lab, summary)
    monkeypatch.chdir(tmp_path)
    moved = space.path.rename(tmp_path / "moved")
    gone = diff(lab, summary)
    assert [bool(each.unreadable) for each in gone.changes] == [True, True] and "has moved" in gone.warnings[0]
    monkeypatch.chdir(moved)
    assert diff(lab, summary) == whole
    moved.rename(space.path)

    space.git("branch", "-D", "out")
    deleted = diff(lab, summary)
    assert (deleted.changes, deleted.warnings) == (whole.changes, ("The branch out no longer exists.",))
    sh(
        space,
        "git for-each-ref --format='delete %(refname)' refs/perdure | git update-ref --stdin; git gc -q --prune=now",
    )
    pruned = lab.cli("diff", summary.run_id)
    assert (pruned.returncode, pruned.stdout) == (1, "")
    assert "is no longer in the repository" in pruned.stderr and "Its ref is gone" in pruned.stderr


def test_a_repo_run_is_read_from_the_store_and_leaves_the_clone_as_it_was(lab, space, tmp_path, monkeypatch):
    space.git("clone", "-q", "--bare", ".", remote := str(tmp_path / "remote.git"))
    body = f"const key = 'a'; {EDIT}; await sh(undefined, 'echo here >> b')"
    summary = run(lab, body, repo=remote, workspace=None)
    monkeypatch.chdir(tmp_path)
    found = diff(lab, summary)
    assert standings(found) == [("a", True, ["a"]), ("checkout", False, ["b"])]
    shutil.rmtree(remote)
    assert "only in a clone of" in diff(lab, summary).warnings[0]
    monkeypatch.chdir(space.path)
    objects = space.git("count-objects", "-v")
    assert (diff(lab, summary), space.git("count-objects", "-v")) == (found, objects)


def test_a_stub_run_has_no_changes_and_says_why(lab, space):
    found = diff(lab, run(lab, "await perdure.merge(perdure.worktree({ key: 'a' }))", stub=True))
    assert found.changes == () and "--stub" in found.warnings[0]


@pytest.mark.ci_only
def test_a_delivery_shows_the_units_that_it_delivers(lab):
    scripted.project(lab.workspace, "one", "two")
    delivery.migrated(lab)
    found = diff(lab, delivery.deliver(lab))
    assert sorted(standings(found)) == [(f"src/{name}.py", True, [f"src/{name}.py"]) for name in ("one", "two")]


def test_two_thousand_units_take_as_many_git_processes_as_one(lab, space, tmp_path):
    def count_processes(summary):
        (log := tmp_path / "log").write_text("")
        return len(diff(lab, summary).changes), len(log.read_text())

    one = run(lab, f"const key = 'a'; {EDIT}; perdure.unit(key, {{ state: 'merged' }})")
    trailers = space.git("log", "-1", "--format=%b", "out").split("\n")[1:3]
    commits = [
        f"commit refs/heads/out\ncommitter a <a@example.invalid> 0 +0000\ndata <<END\nUnit\n\nPerdure-Key: u{n}\n"
        + "\n".join([*trailers, "END", *["from refs/heads/out^0"] * (n == 0), f"M 644 inline u{n}", "data 2", "x\n"])
        for n in range(2000)
    ]
    subprocess.run(["git", "fast-import", "--quiet"], input="".join(commits), text=True, cwd=space.path, check=True)
    many = resume(lab, one, "for (let n = 0; n < 2000; n++) perdure.unit(`u${n}`, { state: 'merged' })")
    spy = Folder(tmp_path / "bin").write(
        "git", f'#!/bin/sh\nprintf . >> {tmp_path}/log\nexec {shutil.which("git")} "$@"'
    )
    spy.chmod(0o755)
    os.environ["PATH"] = f"{spy.parent}{os.pathsep}{os.environ['PATH']}"
    (few, processes), (all_of_them, as_many) = count_processes(one), count_processes(many)
    assert (few, all_of_them) == (1, 2001) and 0 < processes == as_many < 20


def test_a_unit_that_was_merged_twice_has_both_changes_after_its_branch_is_deleted(lab, space):
    summary = run(lab, "await unit('a', 'echo 1 >> a'); await unit('a', 'echo 2 >> a'); await unit('a', 'true')")
    sh(space, "git branch -D out; git for-each-ref --format='delete %(refname)' refs/perdure | git update-ref --stdin")
    assert standings(diff(lab, summary)) == [("a", True, ["a"])] * 2
    subprocess.run(["git", "apply"], input=piped(lab, summary.run_id)[0], cwd=space.path, check=True)
    assert (space.path / "a").read_text().endswith("line 8\n1\n2\n")


def test_edits_in_the_workspace_end_with_a_diffstat_without_those_from_before_or_after(lab, space):
    space.write("c", "mine"), space.write("notes", "mine")
    summary = run(lab, "await sh(undefined, 'echo 1 >> a; rm b; mkdir d; seq 3 > d/new')")
    edits = {FileChange("a", "modified", added=1), FileChange("b", "deleted", removed=11)}
    space.write("d/later", "mine")
    assert set(diff(lab, summary).uncommitted) == {*edits, FileChange("d/new", "added", added=3)}
    shown = at_terminal(lab, "result", summary.run_id).lines
    assert shown[-5::4] == [
        "Edited in the workspace during the run: 3 files, +4 -11",
        "To read the edits: git status, and git diff HEAD",
    ]


def test_a_run_that_waits_for_approval_ends_with_its_diffstat(lab, space):
    run_id = run(lab, "await unit('a', 'echo 1 >> a'); await perdure.ask('Go on?')").run_id
    assert f"To read the changes: perdure diff {run_id}" in at_terminal(lab, "result", run_id).lines
