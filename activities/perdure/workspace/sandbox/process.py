"""Runs one command, with bounded output, so that neither it nor its children outlive the call or the worker."""

import asyncio
import os
import signal
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from perdure.common.clock import awake_timeout

# Standard input is a pipe from the worker. However the worker dies, the pipe closes and the group is killed.
_LIFELINE = 'exec 3<&0 <"$1"; shift; ( (read -r _ <&3; kill -9 0) >/dev/null 2>&1 & ); exec "$@" 3<&-'
_DRAIN_SECONDS = 1.0
_READ_BYTES = 1 << 16
_BASICS = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "TZ", "TMPDIR")
_TRUST = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")

Sink = Callable[[bytes], None]
"""Receives a stream's output as it arrives."""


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


class Process(asyncio.SubprocessProtocol):
    """A command that has been started."""

    def __init__(self) -> None:
        self.exited = asyncio.Event()
        self.exit_code = 0
        """The code as a shell reports it. It is set when the block of `started` is left."""

    def process_exited(self) -> None:
        self.exited.set()


def basic_variables() -> dict[str, str]:
    """Returns the variables that any program needs to run and to reach the network. They include no key."""
    names = (*_BASICS, *_TRUST, *_PROXIES, *map(str.lower, _PROXIES))
    return {name: os.environ[name] for name in names if name in os.environ}


async def run_process(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    timeout: float,
    keep: int,
    pass_fds: Sequence[int] = (),
    stdin: bytes = b"",
) -> Finished:
    """Runs a command until it exits or times out, and keeps up to `keep` bytes of each output stream."""
    stdout, stderr, timed_out = _Capture(keep), _Capture(keep), False
    async with started(
        argv, cwd=cwd, env=env, sinks=(stdout.add, stderr.add), pass_fds=pass_fds, stdin=stdin
    ) as process:
        try:
            async with awake_timeout(timeout):
                await process.exited.wait()
        except TimeoutError:
            timed_out = True
    return Finished(process.exit_code, stdout.text(), stderr.text(), timed_out)


@asynccontextmanager
async def started(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    sinks: Sequence[Sink],
    pass_fds: Sequence[int] = (),
    stdin: bytes = b"",
) -> AsyncIterator[Process]:
    """Starts a command, and kills it and its children when the block is left.

    `sinks` holds one sink for both output streams, or one for each.
    """
    if any("\0" in part for part in argv):  # uvloop would cut the argument there, and run the rest
        raise ValueError("a command cannot hold a NUL character")
    async with AsyncExitStack() as readers:
        with ExitStack() as writers:
            # uvloop's own streams are sockets, which a command cannot open by a name such as /dev/stderr.
            ends = []
            for sink in sinks:
                read_end, write_end = os.pipe()
                writers.callback(os.close, write_end)
                await readers.enter_async_context(_reading(read_end, sink))
                ends.append(write_end)
            source = os.devnull
            if stdin:  # a file with no name, so that nothing blocks if it is not read, and a crash leaves nothing
                file = writers.enter_context(tempfile.TemporaryFile())
                file.write(stdin)
                file.seek(0)
                source, pass_fds = f"/dev/fd/{file.fileno()}", [*pass_fds, file.fileno()]
            transport, process = await asyncio.get_running_loop().subprocess_exec(
                Process,
                *("/bin/sh", "-c", _LIFELINE, "sh", source, *argv),
                stdout=ends[0],
                stderr=ends[-1],
                cwd=cwd,
                env=dict(env),
                pass_fds=pass_fds,
                start_new_session=True,
            )
        readers.callback(transport.close)
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(transport.get_pid(), signal.SIGKILL)
            await process.exited.wait()
            code = transport.get_returncode() or 0
            process.exit_code = 128 - code if code < 0 else code


@asynccontextmanager
async def _reading(pipe: int, sink: Sink) -> AsyncIterator[None]:
    """Copies a pipe to a sink. When the block is left, it reads what remains and closes the pipe."""
    loop, drained = asyncio.get_running_loop(), asyncio.Event()

    def read() -> None:
        with suppress(BlockingIOError):
            if data := os.read(pipe, _READ_BYTES):
                sink(data)
            else:
                loop.remove_reader(pipe)
                drained.set()

    os.set_blocking(pipe, False)
    loop.add_reader(pipe, read)
    try:
        yield
    finally:
        try:
            with suppress(TimeoutError):  # a child that left the group may hold the pipe
                async with awake_timeout(_DRAIN_SECONDS):
                    await drained.wait()
        finally:
            loop.remove_reader(pipe)
            os.close(pipe)
