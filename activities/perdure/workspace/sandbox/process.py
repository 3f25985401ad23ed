"""Runs one command, with bounded output, so that neither it nor its children outlive the call or the worker."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from perdure.common.clock import awake_timeout

# Standard input is a pipe from the worker. However the worker dies, the pipe closes and the group is killed.
_LIFELINE = 'exec 3<&0 </dev/null; ( (read -r _ <&3; kill -9 0) >/dev/null 2>&1 & ); exec "$@" 3<&-'
_DRAIN_SECONDS = 1.0
_BASICS = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "TZ", "TMPDIR")
_TRUST = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")


@dataclass(frozen=True)
class Finished:
    exit_code: int
    stdout: str
    stderr: str
    timed_out: bool


class _Capture:
    """Keeps the start and the end of a stream."""

    def __init__(self, keep: int) -> None:
        self._half, self._head, self._tail, self._size = keep // 2, bytearray(), bytearray(), 0

    def add(self, data: bytes) -> None:
        self._size += len(data)
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: -self._half]

    def text(self) -> str:
        missing = self._size - len(self._head) - len(self._tail)
        gap = f"\n[{missing:,} bytes left out]\n".encode() if missing else b""
        return (self._head + gap + self._tail).decode(errors="replace")


class _Watcher(asyncio.SubprocessProtocol):
    def __init__(self, keep: int) -> None:
        self.streams = {1: _Capture(keep), 2: _Capture(keep)}
        self.exited, self.drained = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.streams[fd].add(data)

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()


def basic_variables() -> dict[str, str]:
    """Returns the variables that any program needs to run and to reach the network. They include no key."""
    names = (*_BASICS, *_TRUST, *_PROXIES, *map(str.lower, _PROXIES))
    return {name: os.environ[name] for name in names if name in os.environ}


async def run_process(argv: Sequence[str], *, cwd: Path, env: Mapping[str, str], timeout: float, keep: int) -> Finished:
    """Runs a command until it exits or times out, and keeps up to `keep` bytes of each output stream."""
    if any("\0" in part for part in argv):  # uvloop would cut the argument there, and run the rest
        raise ValueError("a command cannot hold a NUL character")
    guarded = "/bin/sh", "-c", _LIFELINE, "sh", *argv
    transport, watcher = await asyncio.get_running_loop().subprocess_exec(
        lambda: _Watcher(keep), *guarded, cwd=cwd, env=dict(env), start_new_session=True
    )
    timed_out = False
    try:
        try:
            async with awake_timeout(timeout):
                await watcher.exited.wait()
        except TimeoutError:
            timed_out = True
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(transport.get_pid(), signal.SIGKILL)
            await watcher.exited.wait()
        with suppress(TimeoutError):  # a child that left the group may hold the pipes
            await asyncio.wait_for(watcher.drained.wait(), _DRAIN_SECONDS)
    finally:
        transport.close()
    code = transport.get_returncode() or 0
    return Finished(128 - code if code < 0 else code, watcher.streams[1].text(), watcher.streams[2].text(), timed_out)
