"""The state that the supervisor publishes in a file in the home, and the pipe on which it receives messages."""

import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

import psutil

from perdure.common.values import JsonObject, decode, digest, encode
from perdure.local.server import Ports
from perdure.model.names import TASK_QUEUE
from perdure.settings.credentials import anthropic_variables, has_credentials
from perdure.settings.home import Home

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


@dataclass(frozen=True)
class Process:
    pid: int
    birth: float
    """When the process started. A pid alone is not enough, since pids are reused, especially after a reboot."""
    boot: str

    @staticmethod
    def of(pid: int) -> "Process":
        if sys.platform != "linux":
            return Process(pid, psutil.Process(pid).create_time(), "")
        # On Linux the start time follows the wall clock, which can be changed, so it is measured from boot.
        return Process(pid, psutil.Process(pid).create_time() - psutil.boot_time(), _BOOT_ID.read_text().strip())

    @property
    def is_alive(self) -> bool:
        with suppress(psutil.Error):
            now = Process.of(self.pid)
            is_same = now.boot == self.boot and abs(now.birth - self.birth) < 1.5
            return is_same and psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        return False


@dataclass(frozen=True)
class Services:
    address: str
    namespace: str
    ui_url: str | None
    ports: Ports | None
    """The local server's ports, or None if an existing Temporal server is used."""
    version: str
    credentials: str | None
    """A fingerprint of the credentials, from which they cannot be recovered."""
    endpoint: str | None
    """The fingerprint of ANTHROPIC_BASE_URL."""
    is_implicit: bool
    drain_seconds: float = 0.0
    is_ready: bool = False
    processes: dict[str, Process] = field(default_factory=dict)
    last_handover: str = ""
    task_queue: str = TASK_QUEUE
    """The queue that the worker shares with others, unless it `is_private`."""
    own_queue: str | None = None
    """The queue of its owner's runs. There is none with the local server, or if an earlier release is running."""
    payload_codec: str | None = None
    codec_url: str | None = field(default=None, repr=False)
    """The codec endpoint of the local server's UI."""

    @property
    def is_private(self) -> bool:
        """Whether the worker serves only its owner, because a command started it for an existing Temporal."""
        return self.is_implicit and self.own_queue is not None

    def shares(self, task_queue: str) -> bool:
        return task_queue == self.task_queue and not self.is_private

    @property
    def is_up(self) -> bool:
        return "supervisor" in self.processes and self.processes["supervisor"].is_alive

    @property
    def children(self) -> dict[str, Process]:
        return {name: process for name, process in self.processes.items() if name != "supervisor"}

    @property
    def has_crashed(self) -> bool:
        """Whether the supervisor was killed, and something that it would have restarted has died since."""
        return self.is_ready and not self.is_up and not all(each.is_alive for each in self.children.values())


def endpoint_of(environment: Mapping[str, str]) -> str | None:
    return digest(url) if (url := environment.get("ANTHROPIC_BASE_URL")) else None


def this_version() -> str:
    return version("perdure")


def fingerprint(environment: Mapping[str, str]) -> str | None:
    return digest(anthropic_variables(environment)) if has_credentials(environment) else None


def read_services(home: Home) -> Services | None:
    try:
        return decode((home.path / "services.json").read_bytes(), Services)
    except (FileNotFoundError, ValueError):
        return None


def write_services(home: Home, services: Services) -> None:
    (draft := home.path / "services.json.new").write_text(encode(services))
    draft.replace(home.path / "services.json")


def handover_pipe(home: Home) -> Path:
    """Returns the path of the named pipe through which secrets reach the supervisor without touching the disk."""
    return home.path / "handover"


def send_handover(home: Home, message: JsonObject) -> None:
    descriptor = os.open(handover_pipe(home), os.O_WRONLY | os.O_NONBLOCK)  # fails at once if nobody reads
    os.set_blocking(descriptor, True)
    with open(descriptor, "w") as pipe:
        pipe.write(json.dumps(message) + "\n")
