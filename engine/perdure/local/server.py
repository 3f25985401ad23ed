"""The Temporal server: the user's own if one is configured, or else a file-backed one on loopback."""

import json
import socket
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from temporalio.client import Client
from temporalio.converter import DataConverter
from temporalio.envconfig import ClientConfig, ClientConnectConfig

from perdure.common.errors import Refused, Unreachable
from perdure.local.home import Home

LOOPBACK = "127.0.0.1"
_TUNING = {
    "history.transferProcessorMaxPollRPS": 1000,
    "history.timerProcessorMaxPollRPS": 1000,
    "history.timerProcessorMaxTimeShift": "20ms",  # by default no timer is shorter than a second
    "system.enableActivityEagerExecution": True,
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
}


@dataclass(frozen=True)
class Ports:
    grpc: int
    ui: int


def configured_temporal() -> ClientConnectConfig | None:
    """From Temporal's own variables and profiles."""
    try:
        config = ClientConfig.load_client_connect_config()
    except RuntimeError as error:
        raise Refused(f"Temporal's client configuration is not valid: {error}") from None
    return config if config.get("target_host") else None


async def connect(
    config: ClientConnectConfig, *, converter: DataConverter = DataConverter.default, **more: Any
) -> Client:
    try:
        return await Client.connect(**config, data_converter=converter, **more)
    except (RuntimeError, ValueError) as error:
        message = f"Temporal at {config['target_host']} did not answer. Check it, or TEMPORAL_ADDRESS. ({error})"
        raise Unreachable(message) from None


def choose_ports(last: Ports | None) -> Ports:
    """The same as last time where they are free, so that links and waiting clients keep working."""
    with ExitStack() as held:

        def free(preferred: int) -> int:
            try:
                listener = socket.create_server((LOOPBACK, preferred))
            except OSError:
                listener = socket.create_server((LOOPBACK, 0))
            return int(held.enter_context(listener).getsockname()[1])

        return Ports(free(last.grpc if last else 0), free(last.ui if last else 0))


def server_command(program: Path, home: Home, ports: Ports) -> list[str]:
    tuning = [
        part for key, value in _TUNING.items() for part in ("--dynamic-config-value", f"{key}={json.dumps(value)}")
    ]
    return [
        *(str(program), "server", "start-dev", "--ip", LOOPBACK, "--port", str(ports.grpc), "--ui-port", str(ports.ui)),
        *("--db-filename", str(home.path / "temporal.db"), "--sqlite-pragma", "journal_mode=WAL"),
        *("--log-level", "error", *tuning),
    ]
