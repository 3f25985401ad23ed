"""Workers with separate disks."""

import signal
import subprocess
import threading
from collections import Counter

import pytest

from support import scripted_migration as scripted
from support.lab import Folder, until
from support.model import echo, say, use

BASH = "const bash = (command, options) => agent(command, options)\n"


def commanded(request):
    """Runs the prompt as a command, and answers with its output."""
    return echo(request) if request.turn else use("Bash", command=request.prompt)


def clone_of(lab):
    subprocess.run(["git", "clone", "-q", "--no-local", lab.workspace.path, lab.root / "clone"], check=True)
    return Folder(lab.root / "clone")


def warnings_of(lab, run_id):
    return [event["message"] for event in lab.events(run_id) if event.get("level") == "warning"]


@pytest.mark.ci_only
def test_a_runs_files_stay_with_one_home_and_it_waits_for_that_home_by_name(disks):
    lab = disks.lab
    lab.workspace.commit(a="a")
    lab.model.answer = commanded
    disks.add(2, "--max-calls", "3")
    body = """
        const merged = await parallel([0, 1, 2, 3, 4, 5].map(n => async () => {
          const worktree = perdure.worktree({ key: `unit${n}` })
          await bash(`echo ${n} > f${n}`, { worktree })
          return (await bash(`cat f${n}`, { worktree })) == n && (await perdure.merge(worktree)).merged
        }))
        const worktree = perdure.worktree({ key: 'last' })
        await bash('echo last > last', { worktree })
        await perdure.ask('Go on?', { default: 'yes' , timeoutMs: args })
        await perdure.merge(worktree)
        return merged"""
    run_id = lab.start(BASH + body, branch="work", args=3_600_000)
    assert lab.wait(run_id).status == "waiting"
    assert lab.workspace.git("ls-tree", "--name-only", "work").split() == ["a", *(f"f{n}" for n in range(6))]

    [home] = {home.rpartition("/")[2] for (home,) in disks.rows("SELECT home FROM trees")}
    disks.destroy(home)
    lab.call(run_id, "answer", value="yes")
    waiting = until(lambda: (now := lab.status(run_id)).reason and home in now.reason and now)
    assert (waiting.status, "waits for a worker with that home" in waiting.reason) == ("running", True)

    resumed = lab.resume(lab.call(run_id, "stop"), args=1)
    assert (resumed.status, resumed.result, lab.workspace.git("show", "work:last")) == ("completed", [True] * 6, "last")
    assert "1 worktree is done again" in warnings_of(lab, resumed.run_id)[0]


@pytest.mark.ci_only
def test_a_checkout_its_worktrees_and_its_temporary_files_outlive_their_disk(disks):
    lab, is_lost = disks.lab, threading.Event()
    lab.workspace.commit(**{"a": "a", ".gitignore": "built\n"})

    def answer(request):
        if request.prompt == "reader":
            return use("Read", file_path="a") if request.turn < 2 and is_lost.wait(300) else say(str(request.body))
        if request.prompt.startswith("echo half") and request.turn:
            is_lost.wait(300)
        return commanded(request)

    lab.model.answer = answer
    disks.add(2)
    body = """
        const worktree = perdure.worktree({ key: 'a' }), other = perdure.worktree({ key: 'b' })
        await bash('git switch -qc side; echo 1 > one; git add one; git commit -qm one; echo 2 > two; echo s > a; git stash -q')
        await bash('echo 3 > three; echo 4 > /tmp/four', { worktree })
        await bash('echo 5 > five; git add five; git commit -qm five', { isolation: 'worktree' })
        const [, reader] = await parallel([() => bash('echo half >> log', { worktree: other }), () => agent('reader')])
        const seen = await bash('git branch --show-current; cat one two /tmp/four; git stash list | wc -l')
        await perdure.merge(worktree); await perdure.merge(other)
        return [seen, reader.includes('moved to another machine')]"""
    run_id = lab.start(BASH + body, workspace=None, repo=lab.workspace.path, branch="work")
    until(lambda: any(each.prompt.startswith("echo half") and each.turn for each in lab.model.requests))
    disks.destroy(lost := disks.holder())
    is_lost.set()
    summary = lab.wait(run_id)

    assert (summary.status, summary.result) == ("completed", ["side\n1\n2\n4\n1", True])
    assert summary.calls.restarted == 1
    assert {prompt for prompt, count in Counter(lab.model.prompts).items() if count > 1} == {
        "echo half >> log",
        "reader",
    }
    assert any(f"{lost}, and were built again" in warning for warning in warnings_of(lab, run_id))
    fetched = lab.call(run_id, "fetch", clone=(clone := clone_of(lab)).path)
    assert [clone.git("show", f"work:{name}") for name in ("three", "log")] == ["3", "half"]
    assert clone.git("show", f"perdure/{run_id}-call-3:five") == "5"
    assert clone.git("show", f"refs/perdure/fetched/{run_id}/uncommitted:two") == "2"
    assert (fetched.warnings, clone.git("status", "--porcelain")) == ([], "")


@pytest.mark.ci_only
def test_a_worker_that_is_drained_hands_its_files_on_and_a_resume_needs_no_worker_of_the_past(disks):
    lab = disks.lab
    lab.workspace.commit(a="a")
    lab.model.answer = lambda request: lab.model.hold(request) if request.turn == 1 else commanded(request)
    [first] = disks.add()
    body = "await bash('echo once >> log'); return await bash('cat log')"
    run_id = lab.start(BASH + body, workspace=None, repo=lab.workspace.path)
    until(lambda: len(lab.model.requests) == 2)
    [second] = disks.add()
    disks.workers[first].send_signal(signal.SIGTERM)
    until(lambda: len(lab.model.requests) == 3)
    stopped = lab.call(run_id, "stop")
    disks.destroy(second)
    disks.add()
    lab.model.answer = commanded
    resumed = lab.resume(stopped)
    assert (stopped.calls.restarted, resumed.calls.restarted, resumed.result) == (0, 0, "once")


@pytest.mark.ci_only
@pytest.mark.timeout(600)
def test_a_migration_loses_its_disk_twice_and_has_every_unit_once(disks):
    lab, names = disks.lab, [f"m{n}" for n in range(24)]
    scripted.project(lab.workspace, *names)
    lab.model.answer = scripted.working_by('sed -i s/old/new/ "$@"; echo "# edited" >> "$1"')
    disks.add(3, "--allow-exec")
    run_id = scripted.start(lab, {"workspace": None, "repo": lab.workspace.path, "concurrency": 3})
    for merged in (4, 14):
        until(lambda: lab.status(run_id).units.get("merged", 0) >= merged, 200)  # noqa: B023
        disks.destroy(disks.holder())
    summary = lab.wait(run_id)
    assert (summary.status, summary.units) == ("completed", {"merged": 24})

    disks.destroy(disks.holder())
    clone = clone_of(lab)
    assert list(lab.json("fetch", run_id, "--into", str(clone.path))["branches"]) == ["work"]
    units = clone.git("log", "--format=%(trailers:key=Perdure-Key,valueonly)", "main..work").split()
    assert sorted(units) == sorted(f"src/{name}.py" for name in names)
    assert {clone.git("show", f"work:src/{name}.py") for name in names} == {"word = 'new'\n# edited"}
    clone.git("fsck", "--full")
