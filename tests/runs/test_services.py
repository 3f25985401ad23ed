import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from perdure.local.state import read_services
from support.lab import Lab, script, until
from support.model import KEY

IMPATIENT_SUPERVISOR = """
import asyncio
from perdure.local.supervisor import Home, Supervisor
asyncio.run(Supervisor(Home.open(), implicit=True, idle_seconds=1.5).run())"""
HELLO = ("run", "--script", script("return await agent('a')"))


@pytest.mark.ci_only
def test_up_and_down_manage_three_processes_on_loopback_and_give_up_a_taken_port(own_lab):
    first, second = (own_lab.spawn("up", "--json") for _ in range(2))
    assert first.communicate()[0] == second.communicate()[0]
    up = own_lab.json("up")
    processes = [psutil.Process(pid) for pid in up["pids"].values()]
    listening = {
        each.laddr.ip for each in psutil.Process(up["pids"]["server"]).net_connections() if each.status == "LISTEN"
    }
    assert (list(up["pids"]), up["task_queue"], listening) == (
        ["supervisor", "server", "worker"],
        "perdure",
        {"127.0.0.1"},
    )
    assert stat.S_IMODE(own_lab.home.path.stat().st_mode) == 0o700
    assert own_lab.json("doctor")["ok"]
    assert [own_lab.json("down")["was_up"] for _ in range(2)] == [True, False]
    assert psutil.wait_procs(processes, timeout=10)[1] == []
    with socket.create_server(("127.0.0.1", int(up["address"].split(":")[1]))):
        assert own_lab.cli(*HELLO).stdout == "ok\n"


def test_a_failed_download_names_the_remedy(own_lab, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        done = own_lab.cli(
            "up", env={"XDG_CACHE_HOME": str(tmp_path / "empty"), "PATH": str(tmp_path), "HTTPS_PROXY": proxy}
        )
    assert (done.returncode, "install temporalio-cli yourself" in done.stderr) == (2, True)


@pytest.mark.ci_only
def test_other_credentials_are_taken_only_when_nothing_is_running(own_lab):
    lab, other = own_lab, {"ANTHROPIC_API_KEY": "another-dummy-key"}
    lab.model.keys.add(other["ANTHROPIC_API_KEY"])
    lab.model.answer = lab.model.hold
    run_id = lab.start("await agent('a')")
    refused = lab.cli(*HELLO, env=other)
    assert (refused.returncode, "perdure up --restart" in refused.stderr) == (2, True)
    lab.model.release.set()
    lab.wait(run_id)
    assert lab.cli(*HELLO, env=other).returncode == 0
    assert [request.key for request in lab.model.requests] == [KEY, other["ANTHROPIC_API_KEY"]]


@pytest.mark.ci_only
def test_services_that_nobody_asked_for_exit_when_idle(own_lab):
    own_lab.model.answer = own_lab.model.hold
    run_id = own_lab.start("await agent('a')")
    own_lab.cli("down")

    supervisor = subprocess.Popen([sys.executable, "-c", IMPATIENT_SUPERVISOR])
    with pytest.raises(subprocess.TimeoutExpired):
        supervisor.wait(8)
    own_lab.model.release.set()
    assert supervisor.wait(60) == 0
    assert own_lab.status(run_id).status == "completed"
    assert not read_services(own_lab.home).processes["server"].is_alive


@pytest.fixture
def existing(own_lab, tmp_path):
    """A Temporal that perdure did not start for this home: another home's server, with no worker."""
    with closing(Lab(tmp_path / "other")) as other:
        own_lab.env["TEMPORAL_ADDRESS"] = other.bare_server()
        yield other


@pytest.mark.ci_only
def test_an_existing_temporal_is_used_with_a_worker_and_its_ceiling(own_lab, existing):
    worker = own_lab.spawn("worker", "--network")
    try:
        assert "worker.started" in worker.stderr.readline()
        until(lambda: "another worker" in own_lab.cli("doctor").stdout)
        assert own_lab.cli(*HELLO, "--network").stdout == "ok\n"
        refused = own_lab.cli(*HELLO, "--permissions", "full-access", "--id", "greedy")
        assert (refused.returncode, "does not grant" in refused.stderr) == (2, True)
        assert own_lab.cli("units", "greedy").stderr == refused.stderr
        assert own_lab.cli(*HELLO, env={"PERDURE_HOME": str(own_lab.root / "no shared store")}).stdout == "ok\n"
    finally:
        worker.terminate()
    assert (worker.wait(), read_services(own_lab.home)) == (0, None)


@pytest.mark.ci_only
def test_an_existing_temporal_with_no_worker_gets_one(own_lab, existing):
    assert own_lab.cli(*HELLO).stdout == "ok\n"
    assert own_lab.json("up")["pids"]["server"] is None


SYSTEMCTL = """#!{python}
import os, pathlib, shlex, subprocess, sys
if sys.argv[2] == "restart":
    lines = pathlib.Path(os.environ["HOME"], ".config/systemd/user", sys.argv[3]).read_text().splitlines()
    unit = {{key: shlex.split(value) for key, _, value in (line.partition("=") for line in lines)}}
    env = dict(pair.split("=", 1) for pair in unit["Environment"]) | {{"HOME": os.environ["HOME"]}}
    subprocess.Popen(unit["ExecStart"], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
"""


@pytest.mark.ci_only
def test_an_installed_service_brings_runs_back_with_the_key_from_a_command(own_lab):
    """systemd does not run in CI. A stand-in starts the unit's command with the unit's environment."""
    lab = own_lab
    systemctl = lab.workspace.write("bin/systemctl", SYSTEMCTL.format(python=sys.executable))
    systemctl.chmod(0o755)
    (systemctl.parent / "loginctl").symlink_to(shutil.which("true"))
    env = {"PATH": f"{systemctl.parent}:{os.environ['PATH']}"}
    assert "api_key_command" in lab.cli("up", "--install", env=env).stderr
    lab.home.config_file.write_text(f"api_key_command = \"cat '{lab.workspace.write('key', KEY)}'\"")
    lab.model.answer = lab.model.hold
    run_id = lab.start("return await agent('a')")
    pids = lab.json("up", "--install", env=env)["pids"]
    [unit] = (lab.root / "home/.config/systemd/user").iterdir()
    assert KEY not in unit.read_text()

    for pid in pids.values():
        os.kill(pid, signal.SIGKILL)
    lab.model.release.set()
    subprocess.run([systemctl, "--user", "restart", unit.name], check=True)
    assert until(lambda: lab.status(run_id).result) == "released"
