"""What can go wrong under the local services. Each fault is named with its remedy, and no run is lost."""

import asyncio
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from perdure.local.services import shut_down
from perdure.local.state import read_services
from perdure.settings.programs import BUBBLEWRAP
from perdure.workspace.git.trees import remove_folder
from support.lab import PERDURE, Lab, cached_only, script, until
from support.model import say

CHAIN = "return [await agent('a'), await agent('b'), await agent('c')].join('')"


def run_held_at_b(lab, run_id="held"):
    """Gives the command that follows it."""

    def answer(request):
        if request.prompt == "b":
            lab.model.release.wait(300)
        return say(request.prompt.upper())

    lab.model.answer = answer
    following = lab.spawn("run", "--script", script(CHAIN), "--id", run_id)
    until(lambda: "b" in lab.model.prompts)
    return following


def says(process, words):
    return any(words in line for line in process.stderr)


def refusal(done):
    assert "Traceback" not in done.stderr
    return done.returncode, done.stderr


def test_two_first_runs_at_once_share_the_services(own_lab):
    both = [own_lab.spawn("run", "--script", script(f"return await agent('a') + {number}")) for number in (1, 2)]
    assert [each.communicate()[0] for each in both] == ["ok1\n", "ok2\n"]
    assert own_lab.home.log_file("supervisor").read_text().count("services.ready") == 1


@pytest.mark.ci_only
def test_a_port_that_is_taken_while_the_server_restarts_is_given_up(own_lab):
    following, services = run_held_at_b(own_lab), read_services(own_lab.home)
    os.kill(supervisor := own_lab.pid("supervisor"), signal.SIGSTOP)
    os.kill(own_lab.pid("server"), signal.SIGKILL)

    def taken():
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", services.ports.grpc))

    with until(taken):
        os.kill(supervisor, signal.SIGCONT)
        own_lab.model.release.set()
        assert following.communicate()[0] == "ABC\n"
    assert own_lab.model.prompts.count("a") == 1


@pytest.mark.ci_only
def test_a_run_outlives_the_damage_of_temporals_file(own_lab):
    lab = own_lab
    run_held_at_b(lab).kill()
    asyncio.run(shut_down(lab.home))
    for path in lab.home.path.glob("temporal.db*"):
        path.write_text("not a database" * 1000)
    code, said = refusal(lab.cli("resume", "held"))
    assert (code, f"{lab.home.temporal_file}, is damaged" in said, "perdure resume" in said) == (6, True, True)

    for path in lab.home.path.glob("temporal.db*"):
        path.unlink()
    lab.model.release.set()
    assert (lab.cli("resume", "held").stdout, lab.model.prompts.count("a")) == ("ABC\n", 1)


@cached_only
def test_a_run_says_which_database_is_locked_and_waits_for_it(lab):
    following = run_held_at_b(lab, "locked-out")
    with closing(sqlite3.connect(lab.home.temporal_file, isolation_level=None, timeout=60)) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        lab.model.release.set()
        assert says(following, f"{lab.home.temporal_file}, is locked. Close")
    assert (following.communicate()[0], lab.model.prompts) == ("ABC\n", ["a", "b", "c"])


def test_a_damaged_store_is_named_and_left_as_it_is(own_lab):
    own_lab.home.store_file.write_text(damage := "not a database" * 1000)
    code, said = refusal(own_lab.cli("up"))
    assert (code, f"{own_lab.home.store_file} failed" in said, "It is damaged" in said) == (6, True, True)
    assert own_lab.home.store_file.read_text() == damage


@cached_only
def test_a_run_whose_workspace_was_deleted_goes_on_once_it_is_back(lab):
    following = run_held_at_b(lab)
    shutil.rmtree(lab.workspace.path)
    lab.model.release.set()
    assert says(following, f"The workspace {lab.workspace.path} is gone. Restore it, and resume.")
    assert "Traceback" not in following.communicate()[1]
    lab.workspace.path.mkdir()
    assert (lab.cli("resume", "held").stdout, lab.model.prompts) == ("ABC\n", ["a", "b", "c"])


def test_a_command_in_a_deleted_folder_says_so(folder):
    command = ["sh", "-c", 'rmdir "$PWD" && exec "$0" run branch-summary --stub', PERDURE]
    code, said = refusal(subprocess.run(command, cwd=folder.path, capture_output=True, text=True))
    assert (code, "The current folder has been deleted" in said) == (2, True)


def test_output_to_a_full_disk_gives_one_line():
    with open("/dev/full", "w") as full:
        done = subprocess.run([PERDURE, "workflows", "--json"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert refusal(done) == (6, "perdure: No space left on device. Free some space, and try again.\n")


@pytest.mark.ci_only
def test_a_run_says_that_the_disk_is_full_and_waits_for_room(tmp_path):
    """This file is run again, where the home is on a small disk of its own."""
    (home := tmp_path / "state").mkdir()
    small = [asyncio.run(BUBBLEWRAP.ensure()), "--dev-bind", "/", "/", "--size", str(40 << 20), "--tmpfs", home]
    tests = {"PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run([*small, sys.executable, __file__, tmp_path], env=os.environ | tests, check=True)


def fill_the_disk_under_a_run(lab):
    following, filler = run_held_at_b(lab), lab.home.path / "filler"
    with suppress(OSError), filler.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    full = f"The disk that holds {lab.home.path} is full. Free some space"
    lab.model.release.set()
    assert says(following, full)
    code, said = refusal(lab.cli("run", "--script", script(CHAIN)))
    assert (code, full in said) == (6, True), said

    worker = psutil.Process(lab.pid("worker"))
    supervisor = worker.parent()
    worker.kill()  # the supervisor can then neither log that, nor record the next one
    until(lambda: len({*supervisor.children()} - {worker}) == 2)
    filler.unlink()
    assert (following.communicate()[0], lab.model.prompts.count("a")) == ("ABC\n", 1)
    until(lambda: read_services(lab.home).processes["worker"].is_alive)
    assert lab.pid("supervisor") == supervisor.pid


if __name__ == "__main__":
    with closing(Lab(Path(sys.argv[1]))) as scratch:
        fill_the_disk_under_a_run(scratch)


@cached_only
def test_a_disk_error_outside_any_worktree_is_not_blamed_on_one(lab):
    lab.json("up")
    remove_folder(temp := lab.home.path / "tmp")
    temp.write_text("a file, where the runs' temporary folders belong")
    try:
        summary = lab.run("await agent('a')")
    finally:
        temp.unlink()
    assert (summary.error.code, str(temp) in summary.error.message) == ("io_error", True)
