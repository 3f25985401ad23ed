"""A command that runs while its agent goes on, and the file that receives its output."""

import asyncio
import os
import re
import secrets
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path

from perdure.workspace.sandbox.bounds import Bounds
from perdure.workspace.sandbox.process import Process

BACKGROUND_ID = re.compile(r"background-[0-9a-f]{8}")

_MAX_LOG_BYTES = 8 << 20
_KEPT_LOG_BYTES = 1 << 20


class Log:
    """A file of bounded size. When it is full, only its latest part is kept."""

    def __init__(self, path: Path) -> None:
        # The file is opened once and must be new, so that a command cannot redirect the worker's writes with a link.
        self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
        self._ends_a_line = True

    def write(self, data: bytes) -> None:
        self._ends_a_line = data.endswith(b"\n")
        with suppress(OSError):  # a full disk loses output, but must not block the command
            if (size := os.fstat(self._file).st_size) + len(data) > _MAX_LOG_BYTES:
                latest = os.pread(self._file, _KEPT_LOG_BYTES, size - _KEPT_LOG_BYTES)
                os.ftruncate(self._file, 0)
                data = b"[Earlier output was dropped.]\n" + latest + data
            os.write(self._file, data)

    def note(self, text: str) -> None:
        self.write((f"[{text}]\n" if self._ends_a_line else f"\n[{text}]\n").encode())

    def close(self) -> None:
        os.close(self._file)


class Background:
    def __init__(self, bounds: Bounds, start: Callable[[Log], AbstractAsyncContextManager[Process]]) -> None:
        self.id = f"background-{secrets.token_hex(4)}"
        self.output = bounds.temp / f"{self.id}.log"
        """The path of its output, as the agent sees it."""
        self._log = Log(bounds.on_host(self.output))
        self._has_begun, self._must_end = asyncio.Event(), asyncio.Event()
        self._task = asyncio.create_task(self._run(start))

    @property
    def is_running(self) -> bool:
        return not self._task.done()

    async def wait_until_started(self) -> None:
        """Raises the error that kept the command from starting, if there was one."""
        await self._has_begun.wait()
        if self._task.done():
            self._task.result()

    async def stop(self) -> None:
        """Returns when the command and its children are gone. They are killed even if the caller is cancelled."""
        self._must_end.set()
        await asyncio.wait([self._task])

    async def _run(self, start: Callable[[Log], AbstractAsyncContextManager[Process]]) -> None:
        try:
            async with start(self._log) as process:
                self._has_begun.set()
                ends = [asyncio.create_task(event.wait()) for event in (process.exited, self._must_end)]
                try:
                    await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    for end in ends:
                        end.cancel()
                has_exited = process.exited.is_set()
            self._log.note(f"It exited with code {process.exit_code}." if has_exited else "It was stopped.")
        finally:
            self._has_begun.set()
            self._log.close()
