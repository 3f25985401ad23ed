"""The standard devices behave as they do in a terminal's pipeline."""

import asyncio
import json
import os
import subprocess
import sys

import pytest

from perdure.workspace.sandbox.probe import working_sandbox
from support.lab import cached_only, free_port
from support.model import echo, turns, use

DEVICES = """set -e
echo 1 > /dev/stdout; echo 2 >> /dev/stdout; echo 3 > /dev/fd/1; cat <(echo 4); echo 5 | cat /dev/stdin
cat /dev/stdin; echo 6 | tee >(cat) > /dev/null | cat
yes | head -n 0
echo 7 > /dev/stderr; echo 8 | tee /dev/fd/2 > /dev/null"""

AS_ANOTHER_USER = """
import asyncio, json, os, sys, uvloop
from pathlib import Path
from perdure.workspace.sandbox.bounds import Bounds, Rule
from perdure.workspace.sandbox.launcher import Sandbox
from perdure.workspace.sandbox.shell import Shell

async def main(bubblewrap, command, port):
    async def greet(reader, writer):
        writer.write(b"allowed")
        writer.close()

    await asyncio.start_server(greet, "127.0.0.1", int(port))
    rules = [Rule(Path.cwd(), "write"), Rule(Path("/dev"), "hidden"), Rule(Path("/proc"), "hidden")]
    bounds = Bounds(Path.cwd(), Path.cwd(), rules, network=False, hosts=[f"localhost:{port}", "localhost"])
    shell = Shell(Sandbox(Path(bubblewrap)), bounds, {"PATH": os.environ["PATH"]})
    await shell.start([sys.executable, "-m", "http.server", "8000"])
    finished = await shell.run(["bash", "-c", command], timeout=60, keep=2000)
    await shell.aclose()
    print(json.dumps([os.geteuid(), finished.stdout, finished.stderr]))

uvloop.run(main(*sys.argv[1:]))
"""


@cached_only
@pytest.mark.parametrize("grants", [{}, {"permissions": "full-access"}, {"allow_host": ["registry.test"]}], ids=str)
def test_agents_and_scripts_can_open_the_standard_streams_by_name(lab, grants):
    lab.model.answer = turns(use("Bash", command=DEVICES), echo)
    body = f"return [await agent('a'), await perdure.exec(['bash', '-c', {json.dumps(DEVICES)}])]"
    said, ran = lab.run(body, allow_exec=True, **grants).result
    assert said.split() == [*"12345678"]
    assert (ran["exitCode"], ran["stdout"].split(), ran["stderr"].split()) == (0, [*"123456"], [*"78"])


@pytest.mark.skipif(sys.platform != "linux", reason="It needs user namespaces.")
def test_an_ordinary_user_has_devices_background_servers_and_allowed_hosts(folder):
    bubblewrap, port = asyncio.run(working_sandbox()).program, free_port()
    folder.write("page", " own")
    command = f"""{DEVICES}; cat < /dev/tcp/127.0.0.1/{port}
        until curl -s localhost:8000/page; do sleep 0.1; done"""
    as_another = [bubblewrap, "--unshare-user", "--uid", "65534", "--dev-bind", "/", "/"] if os.geteuid() == 0 else []
    argv = [*as_another, sys.executable, "-c", AS_ANOTHER_USER, bubblewrap, command, str(port)]
    user, stdout, stderr = json.loads(subprocess.check_output(argv, cwd=folder.path))
    assert (user != 0, stdout.split(), stderr.split()) == (True, [*"123456", "allowed", "own"], [*"78"])
