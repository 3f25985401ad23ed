"""Worktrees of a repository that has clean and smudge filters: git-crypt, git-lfs and scripts."""

import hashlib
import os

import pytest

from perdure.settings.programs import Program
from support.lab import Folder, cached_only, until
from support.model import echo, turns, use
from support.units import HELPERS, isolated, put_on_path, require, resume, run, sh, warnings

pytestmark = cached_only
ROT13 = "tr a-z n-za-m"


def has_object_with(repo, text):
    return sh(repo, f"git cat-file --batch-all-objects --batch | grep -ac {text} || true") != "0"


def working_form(repo, revision):
    return repo.git("cat-file", "--filters", revision)


def filtered(repo, command, scope="--local", **files):
    for name, text in files.items():
        repo.write(name, text).chmod(0o755)
    repo.commit()
    for kind in ("clean", "smudge"):
        repo.git("config", scope, f"filter.x.{kind}", command)
    repo.commit(**{".gitattributes": "secrets/** filter=x\n", "secrets/old": "old\n"})


@pytest.fixture
def crypt(lab):
    require("git-crypt")
    lab.workspace.commit()
    sh(lab.workspace, "git-crypt init")
    lines = "".join(f"hunter{number}\n" for number in range(9))
    lab.workspace.commit(**{".gitattributes": "secrets/** filter=git-crypt diff=git-crypt\n", "secrets/old": lines})
    return lab.workspace


@pytest.fixture
def lfs(lab):
    put_on_path(Program("git-lfs", "git-lfs", "3.7.1"))
    lab.workspace.commit()
    sh(lab.workspace, "git lfs install --local --skip-repo; git lfs track '*.bin'")
    lab.workspace.commit(**{"old.bin": "old\n"})
    return lab.workspace


@pytest.mark.ci_only
def test_git_crypt_in_merges_conflicts_checks_and_archives(lab, crypt):
    body = """const [apart, clash, left] = ['apart', 'clash', 'left'].map(key => perdure.worktree({ key }))
        await sh(apart, 'sed -i s/8/eight/ secrets/old'); await sh(clash, 'sed -i s/0/nil/ secrets/old')
        await sh(left, 'echo hunter-left > secrets/left')
        const first = await unit('first', `git status -s; sed -i s/0/zero/ secrets/old; echo hunter > "secrets/it's 100%f"`,
          'cat secrets/it*')
        const merges = [await merge(apart), await merge(clash), await merge(clash)]
        const seen = await sh(clash, 'head -4 secrets/old; sed -i "1,3d;5d" secrets/old')
        return [first.said, first.check.stdout, merges.map(each => each.conflicts), seen, (await merge(clash)).merged]"""
    summary = run(lab, body)
    marked = "<<<<<<< branch\nhunterzero\n=======\nhunternil"
    assert summary.result == ["", "hunter\n", [[], ["secrets/old"], ["secrets/old"]], marked, True]
    assert working_form(crypt, "out:secrets/old").split()[::8] == ["hunternil", "huntereight"]
    assert working_form(crypt, f"{summary.trees[0].ref}:secrets/left") == "hunter-left"
    assert resume(lab, summary, "return await unit('left', 'cat secrets/left')").result["said"] == "hunter-left"
    assert not has_object_with(crypt, "hunter")


def test_an_agents_own_commits_are_encrypted(lab, crypt):
    summary = isolated(lab, "echo hunter-a > secrets/a; git add -A; git commit -qm own; echo hunter-b > secrets/b")
    branch = summary.branches[0].name
    assert [working_form(crypt, f"{branch}{path}") for path in ("^:secrets/a", ":secrets/b")] == [
        "hunter-a",
        "hunter-b",
    ]
    assert not has_object_with(crypt, "hunter")


def test_a_secret_that_loses_its_attribute_is_refused(lab, crypt):
    summary = isolated(lab, "git rm -q .gitattributes; echo hunter-a > secrets/a; git add -A; git commit -qm own")
    assert "secrets/a would lose its filter git-crypt" in warnings(lab, summary)
    assert not has_object_with(crypt, "hunter")


def test_a_commit_that_bypassed_the_filter_stays_out_of_the_checkout(lab, crypt):
    bypass = "git -c filter.git-crypt.clean=cat add secrets/a; git commit -qm own"
    summary = isolated(lab, f"echo hunter-a > secrets/a; {bypass}")
    assert "secrets/a was committed without its filter git-crypt" in warnings(lab, summary)
    assert working_form(crypt, f"{summary.branches[0].name}:secrets/a") == "hunter-a"
    assert not has_object_with(crypt, "hunter")


@pytest.mark.parametrize("then", ["git rm -q secrets/a", "git add --renormalize .", "true"])
def test_a_commit_without_the_attributes_stays_out_of_the_checkout(lab, crypt, then):
    first = "git rm -q .gitattributes; echo hunter-a > secrets/a; git add secrets/a; git commit -qm plain"
    second = f"git checkout -q HEAD^ -- .gitattributes; {then}; git commit -qm again"
    summary = isolated(lab, f"{first}; {second}")
    assert "secrets/a " in warnings(lab, summary)
    assert not has_object_with(crypt, "hunter-a")


def test_a_locked_repository_takes_no_new_secret(lab, crypt):
    sh(crypt, "git-crypt lock")
    summary = run(lab, "return [await unit('plain', 'touch a'), await unit('secret', 'echo hunter > secrets/new')]")
    assert summary.result[0]["merged"]
    assert "secrets/new needs the filter git-crypt" in summary.result[1]["error"]
    assert "git-crypt, which is not in your git configuration" in warnings(lab, summary)
    assert not has_object_with(crypt, "hunter")


def test_lfs_files_are_pointers_in_commits_and_their_objects_reach_the_checkout(lab, lfs):
    command = "cat old.bin; git status -s; echo big-one > new.bin"
    done = run(lab, f"return await unit('a', '{command}', 'cat old.bin new.bin')").result
    assert (done["said"], done["check"]["stdout"]) == ("old", "old\nbig-one\n")
    assert hashlib.sha256(b"big-one\n").hexdigest() in lfs.git("show", "out:new.bin")
    branch = isolated(lab, "echo big-two > x.bin; git add x.bin; git commit -qm own; echo big-three > x.bin").branches[
        0
    ]
    revisions = ("out:new.bin", f"{branch.name}^:x.bin", f"{branch.name}:x.bin")
    assert [working_form(lfs, each) for each in revisions] == ["big-one", "big-two", "big-three"]
    assert not has_object_with(lfs, "big-")


def test_lfs_in_a_submodule_and_for_files_that_an_agent_begins_to_track(lab, lfs):
    outer = lab.workspace = Folder(lfs.path.with_name("outer"))
    outer.commit(**{"data.csv": "big-data\n"})
    sh(
        outer,
        f"""git lfs install --local --skip-repo; git -c protocol.file.allow=always submodule add -q '{lfs.path}' lib
        git commit -qm add; cd lib; git lfs install --local --skip-repo; git lfs pull""",
    )
    track = "cat lib/old.bin; git lfs track *.csv >/dev/null 2>&1; git add --renormalize ."
    done = run(lab, f"return await unit('a', '{track}', 'cat data.csv lib/old.bin')").result
    assert (done["said"], done["check"]["stdout"]) == ("old", "big-data\nold\n")
    assert hashlib.sha256(b"big-data\n").hexdigest() in outer.git("show", "out:data.csv")


def test_an_lfs_file_that_was_never_downloaded_stays_a_pointer(lab, lfs):
    sh(lfs, "rm -r old.bin .git/lfs/objects; GIT_LFS_SKIP_SMUDGE=1 git checkout -q old.bin")
    lfs.git("remote", "add", "origin", "http://127.0.0.1:1/repo")
    summary = run(lab, "return await unit('a', 'head -c 7 old.bin; touch a old.bin')")
    assert (summary.result["said"], lfs.git("diff", "--name-only", "main", "out")) == ("version", "a")
    assert "old.bin have not been downloaded" in warnings(lab, summary)


@pytest.mark.parametrize("command", ["./tools/hide", "hide"], ids=["script", "on the path"])
def test_a_filter_that_an_agent_rewrites_runs_only_in_the_sandbox(lab, tmp_path, command):
    repo, ran = lab.workspace, tmp_path / "ran"
    os.environ["PATH"] += f"{os.pathsep}{repo.path}/tools"
    filtered(repo, command, **{"tools/hide": f"#!/bin/sh\n{ROT13}\n"})
    plant = f'echo "touch {ran} 2>/dev/null; true" >> tools/hide'
    body = f"""await sh(undefined, '{plant}')
        return await unit('a', '{plant}; cat secrets/old; echo hunter > secrets/new', 'cat secrets/new')"""
    done = run(lab, body).result
    assert (done["said"], done["check"]["stdout"], repo.git("show", "out:secrets/new")) == ("old", "hunter\n", "uhagre")
    assert not ran.exists()


def test_the_engine_writes_through_no_link_that_a_filter_leaves(lab, tmp_path):
    (target := tmp_path / "target").write_text("mine")
    filtered(lab.workspace, "./hide", hide=f"#!/bin/sh\n{ROT13}\n")
    plant = f'echo "ln -sf {target} .git/index" >> hide; echo new > secrets/old'
    body = f"await unit('a', '{plant}'); return (await unit('b', 'cat secrets/old')).said"
    assert (run(lab, body).result, target.read_bytes()) == ("new", b"mine")


def test_with_full_access_a_filter_is_applied_too(lab):
    filtered(lab.workspace, ROT13)
    done = run(lab, "return await unit('a', 'cat secrets/old; echo hunter > secrets/new')", permissions="full-access")
    assert (done.result["said"], lab.workspace.git("show", "out:secrets/new")) == ("old", "uhagre")


def test_a_filter_whose_key_is_hidden_refuses_only_its_own_paths(lab, tmp_path):
    (key := lab.home.path / "key").write_text("k")
    filtered(lab.workspace, f"cd {key.parent} && test -s key && {ROT13}")
    summary = run(
        lab, "return [await unit('a', 'git status -s; touch a'), await unit('b', 'echo hunter > secrets/new')]"
    )
    unused = run(lab, "return 'no worktree is used'")
    key.unlink()
    assert (summary.result[0]["said"], summary.result[0]["merged"]) == ("", True)
    assert "secrets/new needs the filter x" in summary.result[1]["error"]
    assert "The filter x does not work in the sandbox" in warnings(lab, unused)
    assert ROT13 not in warnings(lab, summary)
    assert not has_object_with(lab.workspace, "hunter")


def test_a_filter_that_is_configured_during_the_run_is_not_used(lab):
    (repo := lab.workspace).commit(**{".gitattributes": "secrets/** filter=x\n"})
    body = """await perdure.ask('Go?'); return await unit('a', 'mkdir secrets; echo hunter > secrets/new')"""
    run_id = lab.start(HELPERS + body, allow_exec=True)
    until(lambda: lab.status(run_id).status == "waiting")
    repo.git("config", "filter.x.clean", ROT13)
    lab.cli("answer", run_id, "yes")
    assert "secrets/new needs the filter x" in lab.wait(run_id).result["error"]


def test_the_bundle_of_a_clone_holds_the_stored_form(lab, tmp_path):
    origin, settings, ran = Folder(tmp_path / "origin"), lab.root / "home/.gitconfig", tmp_path / "ran"
    before = settings.read_text()
    try:
        filtered(origin, "./hide", "--global", hide=f"#!/bin/sh\n{ROT13}\n")
        plant = f"echo 'touch {ran} 2>/dev/null; true' >> hide"
        lab.model.answer = turns(use("Bash", command=f"{plant}; echo hunter > secrets/new"), echo)
        first = lab.run("await agent('work')", repo=str(origin.path), workspace=None, allow_exec=True)
        origin.git("fetch", "-q", first.bundle, "refs/perdure/uncommitted")
        assert origin.git("show", "FETCH_HEAD:secrets/new") == "uhagre"
        again = resume(lab, first, "return await sh(undefined, 'cat secrets/old secrets/new')")
        assert (again.result, ran.exists()) == ("old\nhunter", False)
    finally:
        settings.write_text(before)
