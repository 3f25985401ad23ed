"""A scratch machine: its own home, workspace, scripted model and dummy key."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import platformdirs
import pytest
from temporalio.client import Client as Temporal

from perdure.client import Client
from perdure.client.workers import uses_local_worker
from perdure.local.services import shut_down
from perdure.local.state import read_services
from perdure.settings.home import Home
from perdure.workspace.git.trees import remove_folder
from support.model import KEY, Model

PERDURE = str(Path(sys.executable).with_name("perdure"))
# Read on import, before HOME is replaced, so that programs are fetched once for all the tests.
CACHE = str(platformdirs.user_cache_path())
_PASSED_ON = {name: os.environ[name] for name in ("PATH", "SSL_CERT_FILE", "SSL_CERT_DIR") if name in os.environ}
INSTALLER_VARIABLES = {
    name: value for name, value in os.environ.items() if not name.startswith(("ANTHROPIC_", "CLAUDE", "OPENAI_"))
}
"""For pip, which needs the caller's own index and certificates."""


cached_only = pytest.mark.parametrize("_shared_lab", ["cached"], indirect=True)
"""For tests of `lab` in which replay plays no part."""


def script(body, name="test", **meta):
    return f"export const meta = {json.dumps({'name': name, 'description': 'a test', **meta})}\n{body}"


def scratch_environment(root):
    (root / "home").mkdir(parents=True, exist_ok=True)
    (root / "home/.gitconfig").write_text("[user]\nname = test\nemail = test@example.invalid\n")
    places = {"HOME": str(root / "home"), "PERDURE_HOME": str(root / "state"), "XDG_CACHE_HOME": CACHE}
    return {**_PASSED_ON, **places, "LANG": "C.UTF-8", "PERDURE_DRAIN": "0s"}


def until(condition, seconds=120):
    """Gives the condition's first true value."""
    deadline = time.monotonic() + seconds
    while True:
        asked = time.monotonic()
        if value := condition():
            return value
        assert asked < deadline, f"still not so after {seconds} s"
        time.sleep(min(max(0.02, 5 * (time.monotonic() - asked)), 0.5))  # a dear question must leave the cores free


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class Folder:
    """A workspace."""

    def __init__(self, path):
        self.path = path
        path.mkdir(parents=True, exist_ok=True)

    def write(self, name, text):
        (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def read(self, name):
        return (self.path / name).read_text()

    def git(self, *arguments):
        return subprocess.check_output(["git", *arguments], cwd=self.path, text=True).strip()

    def commit(self, **files):
        if not (self.path / ".git").exists():
            self.git("init", "-qb", "main")
        for name, text in files.items():
            self.write(name, text)
        self.git("add", "-A")
        self.git("commit", "-qm", "work", "--allow-empty")


class Lab:
    def __init__(self, root, state="state", **variables):
        self.root, self.model = root, Model()
        self.env = (
            scratch_environment(root) | {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": self.model.url} | variables
        )
        self.env["PERDURE_HOME"] = str(root / state)
        self.home = Home.open(root / state)
        self.workspace, self.since = Folder(root / "work space"), None

    def close(self):
        """Nothing is left to drain, and a graceful end costs each test a second."""
        for process in getattr(read_services(self.home), "processes", {}).values():
            if process.is_alive:
                with suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL)
        asyncio.run(shut_down(self.home))
        self.model.close()

    def tidy(self):
        """Leaves the next test no open run, tree, checkout, configuration or logged trouble."""

        async def stop_runs(client):
            for run in await client.list(status=("running", "paused", "waiting")):
                await client.run(run.run_id).stop()

        self.home.config_file.unlink(missing_ok=True)
        if read_services(self.home):
            self.client(stop_runs)
            for service in ("server", "worker"):
                self.home.log_file(service).write_text("")
        for kept in (*self.home.path.glob("trees/*"), *self.home.checkouts.glob("*")):
            remove_folder(kept)

    def bare_server(self):
        """The address of this home's Temporal, with no worker, as if perdure had not started it."""
        up = self.json("up")
        for name in ("supervisor", "worker"):
            os.kill(up["pids"][name], signal.SIGKILL)
        return up["address"]

    def pid(self, service):
        return read_services(self.home).processes[service].pid

    # Through the Python client, in this process, whose environment must be `env`

    def client(self, action):
        async def act():
            with closing(await Client.connect()) as client:
                return await action(client)

        return asyncio.run(act())

    def start(self, body=None, **options):
        source = {} if body is None else {"script": script(body)}
        return self.client(lambda client: client.start(**{"workspace": self.workspace.path, **source, **options})).id

    def call(self, run_id, method, **options):
        return self.client(lambda client: getattr(client.run(run_id), method)(**options))

    def wait(self, run_id):
        return self.call(run_id, "wait")

    def status(self, run_id):
        return self.call(run_id, "status")

    def run(self, body=None, **options):
        return self.wait(self.start(body, **options))

    def resume(self, earlier, body=None, **options):
        """Forgets the requests so far."""
        self.model.requests.clear()
        source = {} if body is None else {"script": script(body)}
        return self.wait(self.call(earlier.run_id, "resume", **source, **options).id)

    def runs(self):
        """Those of this test."""
        return self.client(lambda client: client.list(limit=99, since=self.since))

    def has_outside_worker(self):
        return not self.client(lambda client: uses_local_worker(client._backend))

    def inbox(self):
        return self.client(lambda client: client.inbox())

    def events(self, run_id):
        async def collect(client):
            return [event async for event in client.run(run_id).events()]

        return self.client(collect)

    def temporal(self, action):
        """With a bare client."""

        async def act():
            return await action(await Temporal.connect(read_services(self.home).address))

        return asyncio.run(act())

    # Through the command line

    def spawn(self, *arguments, env=None, **more):
        given = {name: value for name, value in (self.env | (env or {})).items() if value is not None}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([PERDURE, *arguments], cwd=self.workspace.path, env=given, text=True, **streams | more)

    def cli(self, *arguments, env=None):
        process = self.spawn(*arguments, env=env)
        stdout, stderr = process.communicate(timeout=200)
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def json(self, *arguments, env=None):
        done = self.cli(*arguments, "--json", env=env)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)
