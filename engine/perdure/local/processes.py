"""Ends the services' processes, each by its recorded id."""

import asyncio
import os
import signal
import time
from collections.abc import Mapping
from contextlib import suppress

from perdure.local.state import Process

# The worker is stopped before the server, so that it can hand its calls back.
_PATIENCE_SECONDS = {"supervisor": 20.0, "worker": 10.0, "server": 2.0}


async def end_processes(processes: Mapping[str, Process], drain_seconds: float) -> None:
    for name, patience in _PATIENCE_SECONDS.items():
        if (process := processes.get(name)) is None:
            continue
        for number in (signal.SIGTERM, signal.SIGKILL):
            if process.is_alive:
                with suppress(ProcessLookupError):
                    os.kill(process.pid, number)
                    os.kill(process.pid, signal.SIGCONT)
            deadline = time.monotonic() + patience + (0 if name == "server" else drain_seconds)
            while process.is_alive and time.monotonic() < deadline:
                await asyncio.sleep(0.02)
