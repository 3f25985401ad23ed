"""Verifies that the sandbox confines commands, and that it lets them do what they must."""

import asyncio
import os
import socket
import tempfile
from dataclasses import replace
from pathlib import Path

from perdure.workspace.sandbox.bounds import Bounds, Rule
from perdure.workspace.sandbox.launcher import Sandbox, no_sandbox, sandbox_program
from perdure.workspace.sandbox.shell import Shell

_PROBE = 'echo ran > made; echo x > "$1/open"; cat "$1/closed/secret"; echo x > "/dev/tcp/127.0.0.1/$2"; true'


async def proven_sandbox(program: Path) -> Sandbox:
    """Tests a sandbox and returns it.

    Raises Refused unless a command runs in it and cannot write outside it, read hidden files or open a connection.
    """
    plain = Sandbox(program)
    faults = await asyncio.gather(_probe(plain), _probe(replace(plain, has_overlays=True)))
    if faults[0]:
        raise no_sandbox(faults[0])
    return replace(plain, has_overlays=not faults[1])


async def _probe(sandbox: Sandbox) -> str | None:
    with (
        tempfile.TemporaryDirectory(prefix="perdure-probe-") as name,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        root = Path(name).resolve()
        work, closed, scratch = root / "work", root / "closed", root / "scratch"
        for folder in (work, closed, scratch):
            folder.mkdir()
        (closed / "secret").write_text("leaked")
        rules = [
            Rule(work, "write"),
            Rule(closed, "hidden"),
            Rule(scratch, "scratch"),
            *(Rule(Path(p), "hidden") for p in ("/dev", "/proc")),
        ]
        shell = Shell(sandbox, Bounds(work, work, rules, network=False), {"PATH": os.environ.get("PATH", os.defpath)})
        argv = ["bash", "-c", _PROBE, "probe", str(root), str(listener.getsockname()[1])]
        finished = await shell.run(argv, timeout=30, keep=2000)
        if not (work / "made").exists():
            return f"{sandbox.program} could not run a command: {finished.stderr.strip() or 'it said nothing.'}"
        if (root / "open").exists() or "leaked" in finished.stdout or _was_reached(listener):
            return f"{sandbox.program} ran a command, and did not confine it."
        return None


def _was_reached(listener: socket.socket) -> bool:
    listener.setblocking(False)
    try:
        listener.accept()[0].close()
    except BlockingIOError:
        return False
    return True


async def working_sandbox() -> Sandbox:
    return await proven_sandbox(await sandbox_program())
