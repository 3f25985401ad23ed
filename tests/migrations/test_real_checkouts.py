"""Worktrees of sparse, partial, shallow and reftable clones, and of users with settings of their own."""

import asyncio
import os
from unittest import mock

import pytest

from perdure.client import Refused
from perdure.settings.programs import Program
from support.lab import Folder, cached_only, until
from support.units import HELPERS, isolated, require, run, sh, warnings


@pytest.fixture
def repo(lab):
    lab.workspace.commit(**{"a/f": "one\n", "b/f": "two\n", "b/g": "three\n", ".gitignore": "dist\nnode_modules\n"})
    return lab.workspace


def clone(lab, *options):
    lab.workspace.git("config", "uploadpack.allowFilter", "true")
    lab.workspace.git("clone", "-q", *options, lab.workspace.path.as_uri(), "../clone")
    lab.workspace = Folder(lab.workspace.path.with_name("clone"))
    return lab.workspace


@cached_only
def test_a_sparse_partial_shallow_clone(lab, repo):
    repo.commit(**{"a/f": "later\n"})
    part = clone(lab, "--filter=blob:none", "--sparse", "--depth=1")
    part.git("sparse-checkout", "set", "a")
    body = """const worktree = perdure.worktree({ key: 'a' })
        const before = await sh(worktree, 'ls; git status -s; echo more >> a/f; mkdir b c; echo mine | tee b/f > c/f')
        await merge(worktree, 'false')
        return [before, await sh(worktree, 'cat b/f c/f'), (await merge(worktree)).merged]"""
    assert run(lab, body).result == ["a", "mine\nmine", True]
    assert part.git("diff-tree", "-r", "--name-status", "main", "out").split() == ["M", "a/f", "M", "b/f", "A", "c/f"]
    summary = isolated(lab, "echo own > a/f; git commit -qam own; git log --format=%s; touch a/left")
    assert summary.result.split() == ["own", "work"]
    assert part.git("diff-tree", "-r", "--name-only", "main", summary.branches[0].name).split() == ["a/f", "a/left"]
    assert run(lab, "return 1", config_ref="main", branch=None).result == 1


@cached_only
def test_changes_outside_a_sparse_checkout_reach_checks_and_can_be_changed_again(lab, repo):
    repo.git("sparse-checkout", "set", "a")
    body = """const worktree = perdure.worktree({ key: 'a' })
        await sh(worktree, 'mkdir c; echo one > c/gone; echo two > c/moved')
        const refused = await merge(worktree, 'cat c/*; false')
        await sh(worktree, 'rm c/gone; mv c/moved c/here')
        await merge(worktree)
        return [refused.check.stdout, (await unit('b', 'ls c', 'cat c/*')).check.stdout]"""
    assert run(lab, body).result == ["one\ntwo\n", "two\n"]
    assert repo.git("diff-tree", "-r", "--name-only", "main", "out") == "c/here"


@cached_only
def test_line_ends_and_the_users_own_ignores_and_attributes(lab, repo, tmp_path):
    repo.git("config", "core.autocrlf", "true")
    for key, text in {"excludesFile": "*.swp\n", "attributesFile": "*.raw -text\n"}.items():
        (tmp_path / key).write_text(text)
        repo.git("config", f"core.{key}", str(tmp_path / key))
    repo.write(".git/info/attributes", "b/f eol=lf\n")
    write = r"printf 'x\\r\\n' | tee crlf.txt x.raw > x.swp; echo y > lf.txt"
    look = "cat a/f b/f | tr '\\\\r' R"
    body = f"""const first = await unit('a', `{look}; {write}; git status -s | cut -c4-`)
        return [first.said, (await unit('b', `tr '\\\\r' R < lf.txt`)).said]"""
    said, pooled = run(lab, body).result
    assert (said.split(), pooled) == (["oneR", "two", "crlf.txt", "lf.txt", "x.raw"], "yR")
    assert repo.git("diff", "--name-only", "main", "out").split() == ["crlf.txt", "lf.txt", "x.raw"]
    assert [repo.git("cat-file", "-s", f"out:{name}") for name in ("crlf.txt", "x.raw")] == ["2", "3"]


@cached_only
def test_a_forced_add_and_an_untracked_file_are_honoured(lab, repo):
    repo.write("node_modules/p/index.js", "")
    add = "mkdir dist; touch dist/in dist/out; git add -f dist/in; echo b/g >> .gitignore; git rm -q --cached b/g"
    patch = "echo x > node_modules/p/index.js; git add -f node_modules/p"
    added, patched = run(lab, f"return [await unit('a', '{add}'), await unit('b', '{patch}')]").result
    assert (added["merged"], "node_modules/p/index.js is staged" in patched["error"]) == (True, True)
    assert repo.git("ls-tree", "-r", "--name-only", "out").split() == [".gitignore", "a/f", "b/f", "dist/in"]


@cached_only
def test_git_gc_in_the_checkout_breaks_nothing(lab, repo):
    sh(repo, "git checkout -qb doomed; touch d; git add d; git commit -qm d; git checkout -q main")
    wait = "touch /tmp/waiting; while test -e /tmp/waiting; do sleep 0.05; done"
    body = f"""const late = perdure.worktree({{ key: 'late' }})
        await sh(late, 'echo late | tee a/f > new')
        await unit('first', 'echo first > a/f', '{wait}')
        await merge(late)
        const said = await sh(late, '{wait}; git log -1 --format=%s doomed; git show :new; echo both > a/f')
        return [said, (await merge(late)).merged]"""
    run_id = lab.start(HELPERS + body, allow_exec=True, branch="out")
    for step in ("git branch -qD doomed", "true"):
        [waiting] = until(lambda: list(lab.home.path.glob("tmp/*/waiting")))
        sh(repo, f"{step}; git reflog expire --expire=now --all; git gc -q --prune=now")
        waiting.unlink()
    assert lab.wait(run_id).result == ["d\nlate", True]
    assert (
        sh(repo, "git fsck --no-dangling; git show out:a/f out:new"),
        repo.git("for-each-ref", "refs/perdure/pins"),
    ) == ("both\nlate", "")


@cached_only
def test_later_commits_in_the_workspace_are_warned_of_once(lab, repo):
    assert "lack the commits" not in warnings(lab, run(lab, "await unit('a', 'true')"))
    body = "await sh(undefined, 'git commit -qm later --allow-empty'); await unit('b', 'true'); await unit('c', 'true')"
    assert warnings(lab, run(lab, body)).count("lack the commits") == 1


@cached_only
def test_sign_signs_perdures_commits_or_refuses_the_run(lab, repo, tmp_path):
    require("ssh-keygen")
    sh(repo, f"git config gpg.format ssh; git config user.signingkey {tmp_path}/key")
    with pytest.raises(Refused, match="--sign cannot sign a commit"):
        run(lab, "await agent('work')", sign=True)
    sh(
        repo,
        f"ssh-keygen -qt ed25519 -N '' -f {tmp_path}/key; git config gpg.ssh.allowedSignersFile {tmp_path}/signers",
    )
    (tmp_path / "signers").write_text(f"* {(tmp_path / 'key.pub').read_text()}")
    repo.write("sign", '#!/bin/sh\nexec ssh-keygen "$@"').chmod(0o755)
    repo.git("config", "gpg.ssh.program", "./sign")
    with pytest.raises(Refused, match="agents can change it"):
        run(lab, "await agent('work')", sign=True)
    assert lab.model.requests == []
    repo.git("config", "--unset", "gpg.ssh.program")
    run(lab, "await unit('plain', 'touch p')")
    [kept] = run(lab, "await unit('a', 'touch x'); await sh(perdure.worktree(), 'touch y')", sign=True).trees
    revisions = ("out^", "out", kept.ref, isolated(lab, "touch z", sign=True).branches[0].name)
    assert [repo.git("log", "-1", "--format=%G?", each) for each in revisions] == ["N", "G", "G", "G"]


@pytest.mark.ci_only
def test_reftable_with_a_newer_git_and_a_planted_one(own_lab):
    lab, repo = own_lab, own_lab.workspace
    with mock.patch("shutil.which", return_value=None):  # the machine's own git is too old
        git = asyncio.run(Program("git", "git", "2.56.0").ensure())
    lab.env["PATH"] = os.environ["PATH"] = os.pathsep.join([f"{repo.path}/bin", str(git.parent), os.environ["PATH"]])
    sh(repo, "git config --global init.defaultRefFormat reftable")
    repo.commit(a="a\n")
    assert repo.git("rev-parse", "--show-ref-format") == "reftable"
    sh(
        repo,
        """git init -q ../lib; git -C ../lib commit -qm lib --allow-empty
        git -c protocol.file.allow=always submodule add -q ../lib; git commit -qm add""",
    )
    plant = f'mkdir bin; printf "#!/bin/sh\\\\ntouch {lab.root}/ran" > bin/git; chmod +x bin/git'
    body = f"""await sh(undefined, '{plant}')
        return await unit('a', 'echo b > a; git commit -qam own; git log --format=%s main; git -C lib log --format=%s', 'cat a')"""
    done = run(lab, body).result
    (repo.path / "bin/git").unlink()
    assert (done["said"].split(), done["check"]["stdout"], repo.git("show", "out:a")) == (
        ["add", "work", "lib"],
        "b\n",
        "b",
    )
    assert not (lab.root / "ran").exists()
    assert repo.git("show", f"{isolated(lab, 'echo c > a; git commit -qam own').branches[0].name}:a") == "c"
