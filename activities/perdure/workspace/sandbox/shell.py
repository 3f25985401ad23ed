"""Runs commands in the sandbox, and verifies that the operating system really confines them."""

import asyncio
import os
import socket
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from perdure.common.errors import Refused
from perdure.settings.programs import BUBBLEWRAP
from perdure.workspace.sandbox import bubblewrap, seatbelt
from perdure.workspace.sandbox.bounds import Bounds, Rule
from perdure.workspace.sandbox.git_guard import GitGuard
from perdure.workspace.sandbox.process import Finished, run_process

SEATBELT = Path("/usr/bin/sandbox-exec")
_PROBE = 'echo ran > made; echo x > "$1/open"; cat "$1/closed/secret"; echo x > "/dev/tcp/127.0.0.1/$2"; true'


def no_sandbox(cause: str) -> Refused:
    return Refused(
        f"Agents cannot be sandboxed here: {cause}\n"
        "Fix that (perdure doctor checks it), or run without a sandbox: --permissions full-access"
    )


@dataclass(frozen=True)
class Sandbox:
    program: Path
    has_overlays: bool = False

    def wrap(self, bounds: Bounds, argv: Sequence[str]) -> list[str]:
        if sys.platform == "darwin":
            return [str(self.program), *seatbelt.arguments(bounds), *argv]
        return [str(self.program), *bubblewrap.arguments(bounds, has_overlays=self.has_overlays), *argv]


class Shell:
    """Runs one agent's commands."""

    def __init__(
        self, sandbox: Sandbox | None, bounds: Bounds, env: Mapping[str, str], guard: GitGuard | None = None
    ) -> None:
        if bounds.confined and sandbox is None:
            raise no_sandbox("none was set up.")
        self.bounds, self._env = bounds, env
        self._sandbox = sandbox if bounds.confined or len(bounds.rules) > 1 else None
        self._guard = guard

    async def run(self, argv: Sequence[str], *, timeout: float, keep: int) -> Finished:
        wrapped = self._sandbox.wrap(self.bounds, argv) if self._sandbox else argv
        cwd = self.bounds.on_host(self.bounds.cwd)
        try:
            finished = await run_process(wrapped, cwd=cwd, env=self._env, timeout=timeout, keep=keep)
        finally:
            notes = await asyncio.to_thread(self._guard.sweep) if self._guard else []
        return replace(finished, stderr="\n".join([finished.stderr, *notes]))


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


async def sandbox_program() -> Path:
    if sys.platform == "darwin":
        return SEATBELT
    try:
        return await BUBBLEWRAP.ensure()
    except Refused as error:
        raise no_sandbox(str(error)) from None


async def working_sandbox() -> Sandbox:
    return await proven_sandbox(await sandbox_program())
