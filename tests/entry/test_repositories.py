"""--repo, --ref, --config-ref and --fail-on."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from temporalio.client import WorkflowFailureError

from perdure.client import Refused
from perdure.model.options import Options
from perdure.planning.grant_limits import GrantLimits
from support.lab import Folder, cached_only, script, until
from support.model import echo, turns, use

REVIEW = "return {{ by: '{0}', said: await agent('look', {{ agentType: 'judge' }}), kid: await workflow('k' + 'id') }}"


def configuration(author):
    return {
        ".claude/workflows/review.js": script(REVIEW.format(author), name="review"),
        ".claude/workflows/kid.js": script(f"return '{author}'", name="kid"),
        ".claude/agents/judge.md": f"---\nname: judge\n---\nThe judge of {author}.",
        "CLAUDE.md": f"The rules of {author}.",
        "code.txt": author,
    }


@pytest.fixture
def origin(tmp_path):
    """A pull request that replaces its own reviewer. Its head is on no branch."""
    origin = Folder(tmp_path / "origin")
    origin.commit(**configuration("main"))
    origin.git("checkout", "-q", "--detach")
    origin.commit(**configuration("the request"))
    origin.git("update-ref", "refs/pull/7/head", "HEAD")
    origin.git("checkout", "-q", "main")
    return origin


def start(lab, origin, body=None, **options):
    return lab.start(body, **{"workspace": None, "repo": origin.path, "ref": "refs/pull/7/head", **options})


def checkouts(lab):
    return [path.name for path in lab.home.checkouts.glob("*") if path.is_dir()]


@pytest.mark.parametrize(("config_ref", "author"), [(None, "the request"), ("main", "main")])
def test_a_pull_request_is_reviewed_in_a_checkout_that_is_then_removed(lab, origin, config_ref, author):
    lab.model.answer = turns(use("Bash", command="cat code.txt; echo; git diff --name-only main...HEAD | wc -l"), echo)
    summary = lab.wait(start(lab, origin, name="review", config_ref=config_ref))
    assert summary.result == {"by": author, "said": "the request\n5", "kid": author}
    system = lab.model.requests[0].system
    assert (f"The judge of {author}." in system, f"The rules of {author}." in system) == (True, True)
    assert "perdure-config" not in system + summary.script_path
    assert (checkouts(lab), summary.bundle) == ([], None)


@cached_only
@pytest.mark.parametrize("source", ["review", ".claude/workflows/review.js", "link/review.js"])
@pytest.mark.parametrize("is_cloned", [False, True])
def test_config_ref_keeps_out_the_copy_in_the_callers_checkout(lab, origin, source, is_cloned):
    origin.git("checkout", "-q", "refs/pull/7/head")
    (origin.path / "link").symlink_to(".claude/workflows")
    lab.workspace = origin
    place = ["--repo", ".", "--ref", "refs/pull/7/head"] if is_cloned else []
    said = lab.json("run", source, "--config-ref", "main", *place)
    if source.startswith("link"):
        assert "those of commit" in said["error"]["message"]
    else:
        assert (said["result"]["by"], said["result"]["kid"]) == ("main", "main")
        assert lab.json("resume", said["run_id"])["calls"]["reused"] == 1


@cached_only
def test_work_in_a_checkout_is_kept_in_a_bundle_and_a_resume_goes_on_with_it(lab, origin, tmp_path):
    body = """
        const worktree = perdure.worktree({ key: 'unit' })
        await perdure.exec('echo merged > m', { worktree })
        await perdure.merge(worktree)
        const unmerged = { worktree: perdure.worktree({ key: 'unmerged' }) }
        await perdure.exec('echo kept > k', unmerged)
        await perdure.exec('git checkout -qb mine; echo c > c; git add c; git commit -qm c; echo loose > loose; rm code.txt')"""
    first = lab.wait(start(lab, origin, body, allow_exec=True, branch="done"))
    assert (first.status, checkouts(lab), origin.git("branch", "--list", "done")) == ("completed", [], "")

    origin.git("update-ref", "refs/pull/7/head", "main")  # the request has been pushed over meanwhile
    looking = """
        return [await perdure.merged(), (await perdure.exec('git status -sb; git log -1 --format=%s')).stdout,
          (await perdure.exec('cat k', unmerged)).stdout]"""
    second = lab.resume(first, body + looking)
    assert second.result == [["unit"], "## mine\n D code.txt\n?? loose\nc\n", "kept\n"]
    origin.git("fetch", "-q", second.bundle, "refs/*:refs/run/*")
    assert (origin.git("show", "refs/run/heads/done:m"), origin.git("show", "refs/run/perdure/uncommitted:loose")) == (
        "merged",
        "loose",
    )


@cached_only
def test_an_agent_in_a_checkout_sees_nothing_else_of_the_home(lab, origin):
    body = "return (await perdure.exec('ls -d ../../*/ ../*/ | wc -l; cat ../../store.db; echo x >> .git/config || echo kept')).stdout"
    assert lab.wait(start(lab, origin, body, allow_exec=True)).result == "2\nkept\n"


@cached_only
def test_gc_puts_away_the_checkout_of_a_terminated_run(lab, origin):
    lab.model.answer = turns(use("Write", file_path="new", content="paid for"), lab.model.hold)
    run_id = start(lab, origin, "await agent('a')")
    until(lambda: len(lab.model.requests) == 2)
    assert (lab.json("gc")["bundles"], len(checkouts(lab))) == ([], 1)
    lab.temporal(lambda client: client.get_workflow_handle(run_id).terminate())
    origin.git("fetch", "-q", *lab.json("gc")["bundles"], "refs/perdure/uncommitted")
    assert (origin.git("show", "FETCH_HEAD:new"), checkouts(lab)) == ("paid for", [])


@cached_only
@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"ref": "nowhere"}, "--ref nowhere is not in the repository"),
        ({"config_ref": "nowhere"}, "--config-ref nowhere is not in the repository"),
        ({"repo": "/no/such/repository"}, "could not be checked out"),
        ({"name": "absent"}, "No workflow is named"),
        ({"name": "leak"}, "No workflow is named"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_no_checkout(lab, origin, tmp_path, options, said):
    (tmp_path / "secret").write_text("the first line of a secret")
    (origin.path / ".claude/workflows/leak.js").symlink_to(tmp_path / "secret")
    origin.commit()
    with pytest.raises(Refused, match=said):
        start(lab, origin, **{"name": "review", "ref": "main"} | options)
    assert checkouts(lab) == []


@cached_only
def test_no_link_in_a_checkout_shows_a_script_the_workers_files(lab, origin, tmp_path):
    (tmp_path / "secret").write_text("the first line of a secret")
    (origin.path / ".claude/workflows/leak.js").symlink_to(tmp_path / "secret")
    origin.commit()
    body = """
        await perdure.exec(['cp', '.claude/workflows/kid.js', 'made.js'])
        const asked = ['leak', { scriptPath: '.claude/workflows/leak.js' }, { scriptPath: 'made.js' }]
        return await Promise.all(asked.map(each => workflow(each).catch(error => error.code)))"""
    assert lab.wait(start(lab, origin, body, ref="main", allow_exec=True)).result == ["unknown_workflow"] * 2 + ["main"]


@cached_only
@pytest.mark.parametrize(("planted", "name"), [("refs/tags/main", "main"), ("refs/heads/origin/main", "origin/main")])
def test_a_name_with_two_meanings_is_refused(lab, origin, planted, name):
    origin.git("update-ref", "refs/remotes/origin/main", "main")
    origin.git("update-ref", planted, "refs/pull/7/head")
    for place in ({}, {"repo": None, "ref": None, "workspace": origin.path}):
        with pytest.raises(Refused, match=f"could be .*{planted}"):
            start(lab, origin, name="review", config_ref=name, **place)
        for exact in ("refs/heads/main", origin.git("rev-parse", "--short=10", "refs/heads/main")):
            assert (
                lab.wait(start(lab, origin, name="review", config_ref=exact, stub=True, **place)).result["by"] == "main"
            )


@cached_only
def test_a_resume_takes_an_edited_copy_of_the_script_and_no_ref_that_an_agent_made(lab, origin):
    lab.model.answer = turns(
        use("Bash", command="git branch origin/main HEAD; git commit -qm work --allow-empty"), echo
    )
    first = lab.wait(start(lab, origin, name="review", config_ref="origin/main"))
    second = lab.resume(first)
    assert (bool(first.bundle), first.result["by"], second.result["by"]) == (True, "main", "main")
    Path(second.script_path).write_text(script("return 'edited'"))
    assert lab.resume(second).result == "edited"


@cached_only
def test_commits_on_no_branch_stashes_and_work_on_a_deleted_branch_are_kept(lab, origin):
    origin.git("tag", "-am", "theirs", "release", "refs/pull/7/head~")
    origin.git("branch", "feature", origin.git("commit-tree", "-p", "main", "-m", "feature", "main^{tree}"))
    assert lab.wait(start(lab, origin, "await perdure.exec('git checkout -q feature')", allow_exec=True)).bundle is None
    work = """
        git commit -qm stray --allow-empty; git checkout -q feature; git commit -qm 'on feature' --allow-empty
        git checkout -q --detach main; git commit -qm tagged --allow-empty; git tag -am mine mine; git checkout -q main
        for n in 1 2; do echo $n > code.txt; git stash -q; done"""
    first = lab.wait(start(lab, origin, f"await perdure.exec(`{work}`)", allow_exec=True))
    origin.git("branch", "-D", "feature")
    looking = "git log --all --format=%s; git show stash@{0}:code.txt stash@{1}:code.txt; git tag"
    second = lab.resume(first, f"return (await perdure.exec('{looking}')).stdout.split('\\n')")
    assert {"stray", "on feature", "tagged"} <= set(second.result)
    assert second.result[-5:] == ["2", "1", "mine", "release", ""]


@pytest.mark.ci_only
def test_a_run_can_be_ended_while_it_is_cloned_and_leaves_nothing(own_lab, origin, tmp_path):
    lab, began, may_go_on = own_lab, tmp_path / "began", tmp_path / "may go on"
    slow_ssh = f"touch {began}; until [ -e '{may_go_on}' ]; do sleep 0.1; done; shift $(($# - 1)); exec sh -c \"$1\""
    (ssh := tmp_path / "ssh").write_text(f"#!/bin/sh\n{slow_ssh}\n")
    ssh.chmod(0o755)
    for how in ("interrupted", "stopped", "terminated"):  # each is also its run's id
        running = lab.spawn(
            "run", "review", "--repo", f"stand-in:{origin.path}", "--id", how, env={"GIT_SSH": str(ssh)}
        )
        until(began.exists)
        assert (lab.status(how).status, lab.json("gc")["removed"], len(checkouts(lab))) == ("running", [], 1), how
        if how == "interrupted":
            running.send_signal(signal.SIGINT)
        elif how == "stopped":
            assert lab.json("stop", how)["status"] == "stopped"
        else:
            lab.temporal(lambda client: client.get_workflow_handle("terminated").terminate())
            os.kill(lab.pid("worker"), signal.SIGKILL)
        running.communicate(timeout=60)
        assert (running.returncode, lab.status(how).status) == (4, "stopped"), how
        may_go_on.touch()
        until(lambda: lab.json("gc") and not any(lab.home.checkouts.iterdir()))
        began.unlink()
        may_go_on.unlink()
    assert lab.model.requests == []


@pytest.mark.ci_only
def test_a_service_with_no_shared_disk_starts_a_review_on_a_cluster(own_lab, origin, tmp_path):
    address = own_lab.bare_server()
    origin.git("clone", "-q", "--mirror", ".", tmp_path / "served/acme/app.git")
    Folder(tmp_path / "served/acme/app.git").git("update-server-info")
    command = [sys.executable, "-u", "-m", "http.server", "0", "--bind", "127.0.0.1", "-d", tmp_path / "served"]
    host = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    url = f"http://127.0.0.1:{host.stdout.readline().split()[5]}"
    worker = own_lab.spawn(
        "worker", "--repo", f"{url}/acme", env={"TEMPORAL_ADDRESS": address}, stderr=subprocess.DEVNULL
    )

    def review(run_id, repo):
        given = {"name": "review", "repo": repo, "ref": "refs/pull/7/head", "config_ref": "main", "fail_on": "/said"}
        return own_lab.temporal(
            lambda client: client.execute_workflow("PerdureRun", given, id=run_id, task_queue="perdure")
        )

    try:
        summary = review("allowed", f"{url}/acme/app.git")
        assert (summary["result"]["by"], summary["found"]) == ("main", True)
        with pytest.raises(WorkflowFailureError) as caught:
            review("refused", f"{url}/acme-other/app.git")
        assert "does not serve" in caught.value.cause.message

        elsewhere = {
            "TEMPORAL_ADDRESS": address,
            "PERDURE_HOME": str(tmp_path / "elsewhere"),
            "ANTHROPIC_API_KEY": None,
        }
        own_lab.workspace.write("mine.js", script("await agent('once'); missing()"))
        for _ in range(2):
            done = own_lab.cli("run", "mine.js", "--repo", f"{url}/acme/app.git", "--id", "twice", env=elsewhere)
            assert (done.returncode, own_lab.model.prompts.count("once")) == (1, 1)
    finally:
        for process in (worker, host):
            process.kill()
            process.communicate()


@pytest.mark.parametrize(
    ("repo", "file", "is_served"),
    [
        ("https://host/acme/app.git", "review.js", True),
        ("git@host:acme/app", None, True),
        ("/srv/app", None, True),
        ("file:///srv/app", "/srv/review.js", True),
        ("https://host/acme-evil/app", None, False),
        ("https://host/acme/../other", None, False),
        ("https://host/acme/%2e%2e/other", None, False),
        ("/srv/../etc", None, False),
        ("file:///srv/%2e%2e/etc", None, False),
        ("/srv/app", "../../config.toml", False),
        ("/srv/app", "/etc/hostname", False),
    ],
)
def test_a_worker_serves_only_what_is_below_its_places(repo, file, is_served, tmp_path):
    ceiling = GrantLimits(workspaces=("/srv",), repos=("https://host/acme", "git@host:acme/"))
    try:
        ceiling.check_places(Options(repo=repo), file, tmp_path)
    except Refused:
        assert not is_served
    else:
        assert is_served


@cached_only
def test_fail_on_sets_the_exit_code(lab):
    def ended(body):
        done = lab.cli("run", "--script", script(body), "--fail-on", "/findings")
        return done.returncode, bool(done.stdout), "has no /findings" in done.stderr

    assert ended("return { findings: ['a bug'] }") == (7, True, False)
    assert lab.cli("result", "last").returncode == 7
    assert ended("return { findings: [] }") == (0, True, False)
    assert ended("return { found: [1] }") == (0, True, True)
    assert ended("await parallel([() => missing()]); return { findings: [1] }") == (3, True, False)
