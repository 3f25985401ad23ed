"""Runs a provider's program and exchanges JSON lines with it. It outlives neither its agent nor the worker."""

import asyncio
import json
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from perdure.agent.provider import ProviderError
from perdure.common.text import one_line
from perdure.common.values import JsonObject, readable_json

# The first argument names a pipe from the worker. However the worker dies, the pipe closes and the group is killed.
_LIFELINE = '( (read -r _ <"$1"; kill -9 0) >/dev/null 2>&1 & ); shift; exec "$@"'
_KEPT_STDERR_BYTES = 4000


class Child(asyncio.SubprocessProtocol):
    def __init__(self, title: str) -> None:
        self._title = title
        self._transport: asyncio.SubprocessTransport | None = None
        self._lifeline: int | None = None
        self._messages: asyncio.Queue[JsonObject | None] = asyncio.Queue()
        self._unfinished_line, self._stderr = bytearray(), bytearray()
        self._exited = asyncio.Event()

    async def start(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> None:
        """Starts the program. Call `stop` afterwards, even if this raises."""
        watched, self._lifeline = os.pipe()
        guarded = "/bin/sh", "-c", _LIFELINE, "sh", f"/dev/fd/{watched}", *argv
        try:
            self._transport, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: self, *guarded, cwd=cwd, env=dict(env), start_new_session=True, pass_fds=[watched]
            )
        finally:
            os.close(watched)

    def send(self, message: JsonObject) -> None:
        """Sends a message. If the program has ended, this does nothing and `receive` raises Ended."""
        stdin = self._transport and self._transport.get_pipe_transport(0)
        if stdin and not stdin.is_closing():
            stdin.write(readable_json(message).encode() + b"\n")  # type: ignore[attr-defined]

    async def receive(self) -> JsonObject:
        if (message := await self._messages.get()) is None:
            self._messages.put_nowait(None)
            raise Ended(self._title, self._transport.get_returncode() if self._transport else None, self._stderr)
        return message

    async def stop(self) -> None:
        if self._lifeline is not None:
            os.close(self._lifeline)
            self._lifeline = None
        if self._transport:
            try:
                if not self._exited.is_set():
                    self._kill_group()
                    await self._exited.wait()
            finally:
                self._transport.close()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._stderr += data
            del self._stderr[:-_KEPT_STDERR_BYTES]
            return
        self._unfinished_line += data
        if b"\n" in data:
            *lines, self._unfinished_line = self._unfinished_line.split(b"\n")
            for line in lines:
                with suppress(ValueError):
                    if isinstance(message := json.loads(line), dict):
                        self._messages.put_nowait(message)

    def process_exited(self) -> None:
        self._kill_group()  # its children may still hold the pipes
        self._exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._messages.put_nowait(None)

    def _kill_group(self) -> None:
        if self._transport:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._transport.get_pid(), signal.SIGKILL)


class Ended(ProviderError):
    """The program has ended. This is retried if it was killed, but not if it exited by itself, as it would again."""

    def __init__(self, title: str, code: int | None, stderr: bytearray) -> None:
        said = one_line(stderr.decode(errors="replace")[-500:], 500)
        is_killed = code is None or code <= 0 or code > 128
        super().__init__("outage" if is_killed else "rejected", f"{title} ended with code {code}. {said}".strip())
