"""Chooses the ports and command line of the local Temporal server, which listens on loopback and uses a file."""

import json
import socket
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from perdure.model.names import LABELS_ATTRIBUTE, SEARCH_ATTRIBUTES
from perdure.settings.home import Home

LOOPBACK = "127.0.0.1"
_TUNING = {
    "history.transferProcessorMaxPollRPS": 1000,
    "history.queueReaderStuckCriticalAttempts": 1_000_000,  # or short timers make it write a checkpoint every 40 ms
    "history.timerProcessorMaxTimeShift": "20ms",  # by default no timer is shorter than a second
    "history.transferProcessorEnsureCloseBeforeDelete": False,  # by default a deletion can wait a minute
    "system.enableActivityEagerExecution": True,
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
}


@dataclass(frozen=True)
class Ports:
    grpc: int
    ui: int
    http: int

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.grpc}"

    @property
    def ui_url(self) -> str:
        return f"http://{LOOPBACK}:{self.ui}"


def listen(preferred: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, preferred))
    except OSError:
        return socket.create_server((LOOPBACK, 0))


def choose_ports(last: Ports | None) -> Ports:
    """Returns free ports, preferring those used last time so that links and waiting clients keep working."""
    with ExitStack() as held:

        def free(preferred: int) -> int:
            return int(held.enter_context(listen(preferred)).getsockname()[1])

        return Ports(*map(free, (last.grpc, last.ui, last.http) if last else (0, 0, 0)))


def server_command(program: Path, home: Home, ports: Ports, codec_url: str | None = None) -> list[str]:
    tuning = [
        part for key, value in _TUNING.items() for part in ("--dynamic-config-value", f"{key}={json.dumps(value)}")
    ]
    return [
        *(str(program), "server", "start-dev", "--ip", LOOPBACK, "--port", str(ports.grpc), "--ui-port", str(ports.ui)),
        *("--db-filename", str(home.temporal_file), "--sqlite-pragma", "journal_mode=WAL"),
        *("--sqlite-pragma", "secure_delete=on"),  # or the text of a deleted run would stay in free pages
        *("--http-port", str(ports.http), "--log-level", "error", *tuning),
        *(f"--search-attribute={name}={kind}" for name, kind in SEARCH_ATTRIBUTES.items()),
        f"--search-attribute={LABELS_ATTRIBUTE}=KeywordList",
        *([f"--ui-codec-endpoint={codec_url}"] if codec_url else []),
    ]
