"""A resume makes a later call again only if a live call may have changed the files that it saw."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from perdure.workspace.git.trees import remove_folder
from perdure.workspace.sandbox import fingerprints
from perdure.workspace.sandbox.fingerprints import Reach, fingerprint
from support.lab import CACHE, Lab, cached_only, script, until
from support.model import say, turns, use

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere every command counts as a change.")
EXEC = "await perdure.exec({}, {{ repeatable: true }})"
LOOK = "ls -R; git status; git log; seq 99999; cat <<E\nx\nE"


def runs_again(lab, step, **options):
    """Whether the agent after a new step is paid for again."""
    body = "{}; await agent('later')"
    again = lab.resume(lab.run(body.format(""), allow_exec=True, **options), body.format(step))
    assert (again.status, again.problems) == ("completed", ())
    return "later" in lab.model.prompts


def edits_with(lab, *steps):
    lab.model.answer = lambda request: turns(*steps, say("done"))(request) if request.prompt == "edit" else say("ok")


@on_linux
@cached_only
@pytest.mark.parametrize(
    ("command", "wrote"),
    [
        (LOOK, False),
        ("mkdir dist && echo built > dist/ignored", True),
        ("git commit -q --allow-empty -m empty", True),
        ("echo shared > /tmp/note", True),
        ("echo granted > ../granted/note", True),
    ],
)
def test_an_agents_command_counts_only_if_something_changed(lab, command, wrote):
    lab.workspace.commit(**{"a": "one", ".gitignore": "dist"})
    os.utime(lab.workspace.path / "a", (1, 1))  # git status would now like to rewrite the index
    (granted := lab.workspace.path.parent / "granted").mkdir(exist_ok=True)
    edits_with(lab, use("Grep", pattern="one"), use("Bash", command=command), use("Bash", command="ls"))
    assert runs_again(lab, "await agent('edit')", writable=[granted]) == wrote


@on_linux
@cached_only
@pytest.mark.parametrize(
    ("command", "options", "wrote"),
    [
        ("ls", {}, False),
        ("cp -p a /tmp/a; printf two > a; touch -r /tmp/a a; rm /tmp/a", {}, True),
        ("ls", {"network": True}, True),
        ("ls", {"permissions": "full-access"}, True),
    ],
)
def test_a_scripts_command_outside_git_counts_if_it_did_or_could_change_something(lab, command, options, wrote):
    lab.workspace.write("a", "one")
    edits_with(lab)
    assert runs_again(lab, EXEC.format(json.dumps(["bash", "-c", command])), **options) == wrote


@on_linux
@cached_only
@pytest.mark.parametrize(("command", "wrote"), [(LOOK, False), ("echo patched > node_modules/dependency", True)])
def test_a_worktree_is_watched_with_its_layers_and_without_its_setup(lab, command, wrote):
    lab.workspace.commit(**{"a": "one", ".gitignore": "node_modules\ndist", "node_modules/dependency": "as it was"})
    edits_with(lab, use("Bash", command=command))
    tree = "const tree = perdure.worktree({ key: 'k', setup: ['touch', 'dist'] }); "
    later = "await agent('later', { worktree: tree })"
    again = lab.resume(
        lab.run(tree + later, allow_exec=True), f"{tree} await agent('edit', {{ worktree: tree }}); {later}"
    )
    assert (again.status, "later" in lab.model.prompts) == ("completed", wrote)


@on_linux
@cached_only
@pytest.mark.parametrize(("last_step", "wrote"), [("true", False), ("touch late", True)])
def test_a_background_command_is_watched_until_its_agent_ends(lab, last_step, wrote):
    def finish(_):
        until(lambda: not wrote or (lab.workspace.path / "late").exists())
        return say("done")

    edits_with(lab, use("Bash", command=f"sleep 0.3; {last_step}; sleep 99", run_in_background=True), finish)
    assert runs_again(lab, "await agent('edit')") == wrote


@on_linux
@cached_only
def test_a_write_is_remembered_when_its_call_loses_its_worker(lab):
    def pause(_):
        lab.call("last", "pause")
        return use("Bash", command="ls")

    edits_with(lab, use("Bash", command="touch made"), pause)
    paused = lab.resume(lab.run("await agent('later')"), "await agent('edit'); await agent('later')")
    until(lambda: lab.status(paused.run_id).calls.running == 0)
    lab.call(paused.run_id, "unpause")
    assert lab.wait(paused.run_id).live_reasons == {"new": 1, "after_write": 1}


@on_linux
@cached_only
@pytest.mark.parametrize(("command", "wrote"), [("ls", False), ("touch made", True)])
def test_a_stopped_resume_passes_on_the_calls_that_it_did_not_spoil(lab, command, wrote):
    edits_with(lab, use("Bash", command=command), lab.model.hold)
    first = lab.run("await agent('later')")
    second = lab.call(first.run_id, "resume", script=script("await agent('edit'); await agent('later')")).id
    until(lambda: any(request.turn == 1 for request in lab.model.requests))
    lab.resume(lab.call(second, "stop"), "await agent('later')")
    assert lab.model.prompts == ["later"] * wrote


@pytest.fixture
def lab_outside_tmp(_scratch_environment):
    """A home inside /tmp would be replaced by the run's own /tmp, and get no layers."""
    Path(CACHE).mkdir(parents=True, exist_ok=True)
    with closing(Lab(Path(tempfile.mkdtemp(prefix="perdure-test-", dir=CACHE)))) as lab:
        os.environ.update(lab.env)
        yield lab
    remove_folder(lab.root)


@pytest.mark.ci_only
@on_linux
def test_the_private_copy_of_the_home_is_watched(lab_outside_tmp):
    lab, found = lab_outside_tmp, {}
    (lab.root / "home/.local").mkdir()
    for command in ("ls -a ~ ~/.local", "touch ~/.local/tool", "touch ~/.new"):
        edits_with(lab, use("Bash", command=command))
        found[command] = runs_again(lab, "await agent('edit')")
    assert [*found.values()] == [False, True, True], found


def digest_of(folder):
    found = fingerprint(Reach((str(folder), str(folder / "absent")), frozenset(), ""))
    return found and found.digest


@pytest.mark.parametrize(
    ("command", "is_change"),
    [
        ("cat d/a; touch d/lock; rm d/lock", False),
        ("rm d/a", True),
        ("mv d/a d/b", True),
        ("mkdir d/empty", True),
        ("chmod +x d/a", True),
        ("chmod 500 d", True),
        ("ln -sfn elsewhere link", True),
    ],
)
def test_a_fingerprint_follows_every_lasting_change(tmp_path, command, is_change):
    subprocess.run("mkdir d; echo one > d/a; ln -s d link", shell=True, cwd=tmp_path, check=True)
    before = digest_of(tmp_path)
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    assert before and (digest_of(tmp_path) != before) == is_change


def test_a_folder_that_is_too_large_or_leads_to_a_program_has_no_fingerprint(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "MOST_ENTRIES", 1)
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("server")
        assert digest_of(tmp_path) is None
    os.unlink("server")
    (tmp_path / "one").touch()
    assert digest_of(tmp_path)
    (tmp_path / "two").touch()
    assert digest_of(tmp_path) is None
