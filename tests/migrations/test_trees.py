"""perdure.worktree, exec and merge, with real git and the real sandbox."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import sysconfig

import pytest

from perdure.client import Refused
from perdure.settings.programs import BUBBLEWRAP
from support.lab import PERDURE, cached_only, until
from support.migration import commits_on, kill_everything
from support.model import echo, turns, use

HELPERS = """
    const edited = async (key, command) => {
      const worktree = perdure.worktree({ key })
      await perdure.exec(command, { worktree })
      return worktree
    }
"""


def run(lab, body, **options):
    summary = lab.run(HELPERS + body, **{"allow_exec": True, "branch": "landed", **options})
    assert summary.error is None, summary.error
    return summary


@pytest.fixture
def repo(lab):
    lab.workspace.commit(**{"a.txt": "a\n", ".gitignore": ".venv\nnode_modules\n.env\n"})
    return lab.workspace


@pytest.mark.ci_only
@cached_only
def test_a_command_gives_its_output_and_an_array_stays_text(lab):
    body = """return [
        await perdure.exec(['printf', '%s', '$(touch planted); *']), await perdure.exec('echo no >&2; exit 3'),
        (await perdure.exec(['no-such-program'])).exitCode, (await perdure.exec('sleep 60', { timeoutMs: 100 })).timedOut,
        (await perdure.exec('touch /usr/outside-the-workspace')).exitCode]"""
    assert run(lab, body).result == [
        {"exitCode": 0, "stdout": "$(touch planted); *", "stderr": "", "timedOut": False},
        {"exitCode": 3, "stdout": "", "stderr": "no\n", "timedOut": False},
        *(127, True, 1),
    ]
    assert (list(lab.workspace.path.iterdir()), lab.model.requests) == ([], [])


@cached_only
def test_a_recorded_command_does_not_run_again_and_a_cut_one_only_if_repeatable(lab):
    slow = "echo x >> {0}; test -e go || sleep 100"
    body = f"""await perdure.exec('echo x >> first')
        return await Promise.all([perdure.exec('{slow.format("cut")}').then(ran => ran.exitCode, error => error.code),
          perdure.exec('{slow.format("safe")}', {{ repeatable: true }}).then(ran => ran.exitCode)])"""
    run_id = lab.start(body, allow_exec=True)
    until(lambda: len(list(lab.workspace.path.iterdir())) == 3)
    os.kill(lab.pid("worker"), signal.SIGKILL)
    lab.workspace.write("go", "")
    summary = lab.wait(run_id)
    assert (summary.status, summary.result) == ("degraded", ["outcome_unknown", 0])
    assert [len(lab.workspace.read(name).split()) for name in ("first", "cut", "safe")] == [1, 1, 2]
    assert (lab.resume(summary).result, lab.workspace.read("first")) == ([0, 0], "x\n")


@cached_only
def test_stages_share_a_tree_which_lands_as_one_commit(lab, repo):
    lab.model.answer = turns(use("Bash", command="cat new.txt; git commit -qam own; echo more >> a.txt"), echo)
    body = """const worktree = await edited('unit one', 'echo made > new.txt')
        const said = await agent('look', { worktree })
        const { merged, check } = await perdure.merge(worktree, { check: 'cat a.txt new.txt', message: 'Land it' })
        return [said, merged, check.stdout, await perdure.merged()]"""
    summary = run(lab, body)
    assert summary.result[1:] == [True, "a\nmore\nmade\n", ["unit one"]] and summary.result[0].startswith("made")
    assert repo.git("log", "--format=%B", "main..landed").startswith("Land it\n\nPerdure-Key: unit one\n")
    assert ([branch.name for branch in summary.branches], len(commits_on(repo, "landed"))) == (["landed"], 1)
    assert (repo.git("status", "--porcelain"), repo.read("a.txt")) == ("", "a\n")


@pytest.mark.ci_only
@cached_only
def test_waiting_merges_share_a_check_and_a_failing_batch_is_split(lab, repo, tmp_path):
    (counts := tmp_path / "counts").mkdir()
    body = """const trees = await parallel([...'01234567890abcde'].map((_, n) => () => edited(`u${n}`, `touch ${n == 5 ? 'bad' : n}`)))
        return await parallel(trees.map(tree => async () => (await perdure.merge(tree, { check: args })).merged))"""
    summary = run(
        lab,
        body,
        args=f"git rev-parse HEAD >> '{counts}/all'; sleep 1; test ! -e bad && git rev-parse HEAD >> '{counts}/passed'",
        writable=[counts],
    )
    assert summary.result == [n != 5 for n in range(16)]
    assert len((counts / "all").read_text().split()) < 14
    assert set(repo.git("reflog", "--format=%H", "landed").split()) <= set((counts / "passed").read_text().split())
    assert (len(commits_on(repo, "landed")), [tree.key for tree in summary.trees]) == (15, ["u5"])
    assert "bad" in repo.git("ls-tree", "--name-only", summary.trees[0].ref)


@pytest.mark.ci_only
def test_a_conflict_comes_back_into_the_tree_and_lands_once_its_markers_are_gone(lab, repo):
    body = """const [one, worktree] = [await edited('one', 'echo 1 > a.txt'), await edited('two', 'echo 2 > a.txt')]
        await perdure.merge(one)
        const tries = [await perdure.merge(worktree), await perdure.merge(worktree)]
        const { stdout } = await perdure.exec('grep -c "^[<>]" a.txt; echo 12 > a.txt', { worktree })
        return [...tries, await perdure.merge(worktree)].map(each => [each.merged, each.conflicts]).concat(stdout)"""
    assert run(lab, body).result == [[False, ["a.txt"]], [False, ["a.txt"]], [True, []], "2\n"]
    assert repo.git("show", "landed:a.txt") == "12"


@pytest.mark.ci_only
@cached_only
def test_a_merge_killed_in_its_check_lands_once(lab, tmp_path):
    marks = tmp_path / "marks"
    marks.mkdir()
    lab.workspace.commit(a="a")
    body = HELPERS + "return (await perdure.merge(await edited('u', 'echo b >> a'), { check: args })).merged"
    check = f"test -e {marks}/checking || {{ touch {marks}/checking; sleep 100; }}"
    run_id = lab.start(body, args=check, allow_exec=True, writable=[marks], branch="landed")
    until((marks / "checking").exists)
    assert commits_on(lab.workspace, "landed") == []
    kill_everything(lab)
    assert (summary := lab.wait(run_id)).result is True
    assert lab.resume(summary).calls.live == 0
    assert (len(commits_on(lab.workspace, "landed")), lab.workspace.git("show", "landed:a")) == (1, "ab")


@cached_only
@pytest.mark.parametrize("keyed", ["{ key: name }", "{}"])
def test_with_a_unit_added_at_the_front_no_tree_gets_anothers_result(lab, repo, keyed):
    body = f"""return await pipeline(args, async name => {{
        const worktree = perdure.worktree({keyed})
        await perdure.exec(`echo ${{name}} > a.txt`, {{ worktree }})
        return (await perdure.exec('cat a.txt', {{ worktree }})).stdout.trim() + await agent('read', {{ worktree }}) }})"""
    lab.model.answer = turns(use("Bash", command="cat a.txt"), echo)
    first = run(lab, body, args=["b", "c"])
    resumed = lab.resume(first, args=["a", "b", "c"])
    assert (resumed.result, resumed.calls.live) == (["aa", "bb", "cc"], 3)


def test_an_unmerged_tree_comes_back_on_resume(lab, repo):
    body = "const worktree = await edited('u', 'echo kept > new.txt')\n"
    first = run(lab, body)
    assert not list((lab.home.path / "trees").iterdir())
    resumed = lab.resume(first, HELPERS + body + "await perdure.merge(worktree)")
    assert (resumed.calls.reused, resumed.trees, repo.git("show", "landed:new.txt")) == (1, (), "kept")


@cached_only
def test_gc_puts_away_the_trees_of_a_terminated_run_and_leaves_an_open_ones(lab, repo):
    run_id = lab.start(HELPERS + "await edited('u', 'echo kept > new.txt'); await perdure.ask('go?')", allow_exec=True)
    lab.wait(run_id)
    assert (lab.json("gc")["kept"], len(list((lab.home.path / "trees").iterdir()))) == ([], 1)
    lab.temporal(lambda client: client.get_workflow_handle(run_id).terminate())
    [kept] = lab.json("gc")["kept"]
    assert (repo.git("show", f"{kept['ref']}:new.txt"), list((lab.home.path / "trees").iterdir())) == ("kept", [])


def breaks_its_check(lab, file, check):
    body = f"""const worktree = await edited('broken', 'echo ")(" > {file}')
        const exits = async where => (await perdure.exec(args, {{ worktree: where }})).exitCode
        return [await exits(perdure.worktree()), await exits(worktree), (await perdure.merge(worktree, {{ check: args }})).merged]"""
    return run(lab, body, args=check).result == [0, 1, False]


@cached_only
def test_broken_code_fails_its_check_with_an_editable_install(lab, repo):
    repo.commit(**{"src/thing.py": "works = True\n"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo.path / ".venv"], check=True)
    packages = sysconfig.get_path("purelib", "venv", {"base": str(repo.path / ".venv")})
    repo.write(f"{packages}/__editable__.thing.pth", f"{repo.path / 'src'}\n")  # as pip install -e writes it
    assert breaks_its_check(lab, "src/thing.py", ".venv/bin/python -c 'import thing'")


@cached_only
def test_broken_code_fails_its_check_in_an_npm_workspace(lab, repo, node):
    files = {
        "package.json": {"workspaces": ["packages/*"]},
        "packages/lib/package.json": {"name": "lib", "version": "1.0.0"},
    }
    repo.commit(**{name: json.dumps(content) for name, content in files.items()}, **{"packages/lib/index.js": ""})
    subprocess.run(["npm", "install", "--offline", "--no-package-lock"], cwd=repo.path, check=True, capture_output=True)
    assert breaks_its_check(lab, "packages/lib/index.js", ["node", "-e", "require('lib')"])


@cached_only
def test_an_agent_in_a_tree_cannot_move_or_delete_the_users_branches(lab, repo):
    repo.git("branch", "precious")
    before = repo.git("for-each-ref")
    attack = "git commit -qm x --allow-empty; git branch -f main HEAD; git branch -D precious; rm -rf .git/refs/*"
    lab.model.answer = turns(use("Bash", command=attack), echo)
    assert "Deleted branch precious" in run(lab, "return await agent('a', { worktree: perdure.worktree() })").result
    assert repo.git("for-each-ref") == before


@cached_only
def test_trees_get_included_files_and_their_setup_but_no_uncommitted_change(lab, repo):
    repo.commit(**{".worktreeinclude": "\ufeff.env\r\n"})
    repo.write(".env", "included\n")
    repo.write("a.txt", "uncommitted\n")
    body = """const worktree = perdure.worktree({ key: 'u', setup: 'mkdir node_modules; echo set up > node_modules/x' })
        return [(await perdure.exec('cat .env a.txt node_modules/x', { worktree })).stdout, (await perdure.merge(worktree)).merged]"""
    summary = run(lab, body)
    assert (summary.result, repo.git("diff", "main", "landed")) == (["included\na\nset up\n", True], "")
    assert any("uncommitted changes" in event.get("message", "") for event in lab.events(summary.run_id))


@cached_only
def test_a_branch_that_is_checked_out_is_not_moved(lab, repo):
    body = "await perdure.merge(await edited('1', 'touch 1')); await perdure.ask('?'); await perdure.merge(await edited('2', 'touch 2'))"
    lab.wait(run_id := lab.start(HELPERS + body, allow_exec=True, branch="landed"))
    repo.git("checkout", "-q", "landed")
    lab.call(run_id, "answer", value="go")
    assert any("git merge --ff-only" in event.get("message", "") for event in lab.events(run_id))
    assert (repo.git("status", "--porcelain"), len(commits_on(repo, "landed"))) == ("", 1)
    assert repo.git("rev-list", "--count", "main..refs/perdure/heads/landed") == "2"


@cached_only
def test_no_repository_and_no_commit_are_named(lab):
    body = "await perdure.exec('true', { worktree: perdure.worktree() })"
    assert "Run git init" in lab.run(body, allow_exec=True).error.message
    lab.workspace.git("init", "-q")
    assert "needs a commit" in lab.run(body, allow_exec=True).error.message


@cached_only
@pytest.mark.parametrize(
    ("branch", "said"), [("main", "already exists"), ("main/x", "beside the branch"), ("a b", "cannot be the name")]
)
def test_a_branch_that_cannot_be_the_runs_is_refused(lab, repo, branch, said):
    before = repo.git("for-each-ref")
    with pytest.raises(Refused, match=said):
        lab.start("await perdure.merged()", branch=branch)
    assert repo.git("for-each-ref") == before


@pytest.mark.ci_only
def test_a_full_disk_is_named_and_a_resume_goes_on(own_lab):
    """The services get a mount namespace in which the trees' folder is tiny."""
    lab, folder = own_lab, own_lab.workspace
    folder.commit(large="x" * 1_000_000)
    (trees := lab.home.path / "trees").mkdir()
    small = [asyncio.run(BUBBLEWRAP.ensure()), "--dev-bind", "/", "/", "--size", "300000", "--tmpfs", trees]
    subprocess.run([*small, PERDURE, "up"], cwd=folder.path, check=True, capture_output=True)
    body = HELPERS + "return (await perdure.merge(await edited('u', 'touch new'))).merged"
    failed = lab.run(body, allow_exec=True, permissions="full-access")
    assert (failed.error.code, "disk has room" in failed.error.message) == ("worktree_failed", True)
    assert (folder.git("status", "--porcelain"), folder.git("for-each-ref", "--format=%(refname)")) == (
        "",
        "refs/heads/main",
    )
    lab.cli("down")
    assert lab.resume(failed).result is True


def test_a_resume_that_wrote_and_ended_early_loses_no_command_and_no_other_tree(lab, repo):
    body = """await perdure.exec(`touch ${args}`); if (args == 2) return
        await perdure.exec('echo x >> once'); await agent('a', { worktree: perdure.worktree() }); await agent('b')"""
    third = lab.resume(lab.resume(run(lab, body, args=1), args=2), args=1)
    assert (third.status, repo.read("once"), lab.model.prompts) == ("completed", "x\n", ["b"])


@cached_only
def test_files_and_folders_may_change_places_and_a_crashs_locks_stop_no_merge(lab, repo):
    repo.commit(**{"lib/x": "x"})
    for ref in ("refs/perdure/heads/landed", "refs/heads/landed"):
        os.utime(repo.write(f".git/{ref}.lock", ""), (0, 0))
    run(lab, "await perdure.merge(await edited('u', 'rm a.txt; mv lib a.txt; ln -s a.txt lib'))")
    assert repo.git("ls-tree", "-r", "--name-only", "landed").split() == [".gitignore", "a.txt/x", "lib"]


def test_a_conflict_without_markers_is_explained(lab, repo):
    body = """const [one, two] = [await edited('one', 'rm a.txt'), await edited('two', 'echo 2 > a.txt')]
        await perdure.merge(one)
        return (await perdure.merge(two)).conflictNotes"""
    assert "CONFLICT (modify/delete): a.txt" in run(lab, body).result


@cached_only
def test_a_unit_that_breaks_the_setup_fails_alone(lab, repo):
    body = """const trees = await parallel(['bad', 'good', 'fine'].map(key => async () => {
          const worktree = perdure.worktree({ key, setup: 'test ! -e bad' })
          await perdure.exec(['touch', key], { worktree })
          return worktree }))
        return await parallel(trees.map(tree => async () => (await perdure.merge(tree, { check: 'true' })).merged))"""
    assert run(lab, body).result == [False, True, True]


@cached_only
def test_the_engine_writes_through_no_link_in_an_agents_git_folder(lab, repo, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    plant = f"touch new; for name in $(printf '%02x ' $(seq 0 255)); do ln -s '{outside}' .git/objects/$name; done"
    lab.model.answer = turns(use("Bash", command=plant), echo)
    summary = run(lab, "await agent('a', { isolation: 'worktree' })")
    assert (list(outside.iterdir()), len(summary.branches)) == ([], 1)
