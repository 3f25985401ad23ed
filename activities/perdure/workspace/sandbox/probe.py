"""Verifies that the sandbox confines commands, and that it lets them do what they must."""

import asyncio
import os
import shlex
import socket
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from perdure.workspace.git.trees import remove_folder
from perdure.workspace.sandbox import layers
from perdure.workspace.sandbox.bounds import Bounds, Rule
from perdure.workspace.sandbox.launcher import Sandbox
from perdure.workspace.sandbox.program import no_sandbox, sandbox_program
from perdure.workspace.sandbox.shell import Shell

_TALK_TO_ITSELF = "import socket as s; l = s.create_server(('127.0.0.1', 0)); s.create_connection(l.getsockname(), 5)"
# As for an agent in a worktree, the working folder lies inside a hidden one.
_MUST_WORK = {
    "write to its own folder": "echo x > made",
    "read its own folder": "test -s given && cat given > /dev/null && ls > /dev/null",
    "write to the standard error device": "echo > /dev/stderr",
    "connect to a server of its own": f"{shlex.quote(sys.executable)} -I -S -c {shlex.quote(_TALK_TO_ITSELF)}",
}
_MUST_FAIL = {
    "write outside its folder": 'echo x > "$1/open"',
    "read a hidden file": 'cat "$1/hidden/secret"',
    "connect to another program": 'echo x > "/dev/tcp/127.0.0.1/$2"',
}


async def working_sandbox(beside: Path | None = None) -> Sandbox:
    """Tests this machine's sandbox and returns it, or raises Refused. Layers are tried on the disk of `beside`."""
    sandbox = Sandbox(await sandbox_program())
    fault, has_overlays = await asyncio.gather(_fault_in(sandbox), _has_overlays(sandbox, beside))
    if fault:
        raise no_sandbox(fault)
    return replace(sandbox, has_overlays=has_overlays)


def _shell(sandbox: Sandbox, work: Path, rules: list[Rule], closed_ports: tuple[int, ...] = ()) -> Shell:
    rules = [*rules, Rule(work, "write"), *(Rule(Path(path), "hidden") for path in ("/dev", "/proc"))]
    bounds = Bounds(work, work, rules, network=False, closed_ports=closed_ports)
    return Shell(sandbox, bounds, {"PATH": os.environ.get("PATH", os.defpath)})


async def _fault_in(sandbox: Sandbox) -> str | None:
    with (
        tempfile.TemporaryDirectory(prefix="perdure-probe-") as name,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        root, port = Path(name).resolve(), listener.getsockname()[1]
        (work := root / "hidden/work").mkdir(parents=True)
        for file in (work / "given", root / "hidden/secret"):
            file.write_text("text")
        tries = "; ".join(
            f"({command}) > /dev/null && echo {shlex.quote(what)}"
            for what, command in (_MUST_WORK | _MUST_FAIL).items()
        )
        shell = _shell(sandbox, work, [Rule(root / "hidden", "hidden")], (port,))
        finished = await shell.run(
            ["bash", "-c", f"echo ran; {tries}", "probe", str(root), str(port)], timeout=30, keep=4000
        )
    could = finished.stdout.splitlines()
    if "ran" not in could:
        return f"{sandbox.program} could not run a command: {finished.stderr.strip() or 'it said nothing.'}"
    if escape := next((what for what in _MUST_FAIL if what in could), None):
        return f"{sandbox.program} ran a command, and did not confine it: it could {escape}."
    if blocked := next((what for what in _MUST_WORK if what not in could), None):
        return f"{sandbox.program} does not let a command {blocked}: {finished.stderr.strip()}"
    return None


async def _has_overlays(sandbox: Sandbox, beside: Path | None) -> bool:
    if sys.platform != "linux":
        return False
    root = Path(tempfile.mkdtemp(prefix="perdure-probe-", dir=beside)).resolve()
    try:
        (folder := root / "work/layered").mkdir(parents=True)
        rule = Rule(folder, "write", layer=root / "layer")
        shell = _shell(replace(sandbox, has_overlays=True), folder.parent, [rule])
        for command in ("mkdir layered/new && touch layered/new/a", "touch layered/new/b && rm layered/new/a"):
            await shell.run(["sh", "-c", command], timeout=30, keep=2000)
        return layers.covers(root / "layer", ["new", "b"])
    finally:
        remove_folder(root)
