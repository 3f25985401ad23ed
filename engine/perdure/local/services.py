"""Starts and stops a home's supervisor from another process, and sends it messages."""

import asyncio
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from itertools import takewhile

from perdure.common.errors import Refused, Unreachable
from perdure.common.values import JsonObject
from perdure.local.diagnosis import trouble_in
from perdure.local.processes import end_processes
from perdure.local.state import Services, read_services, send_handover, write_services
from perdure.settings.config import CODEC_REMEDY, load_config
from perdure.settings.home import Home
from perdure.settings.programs import TEMPORAL
from perdure.settings.temporal import configured_temporal
from perdure.store.disk import full_disk

_ANSWER_SECONDS = 90


def running_services(home: Home) -> Services | None:
    services = read_services(home)
    return services if services and services.is_up and services.is_ready else None


async def ensure_up(home: Home, *, implicit: bool) -> Services:
    if services := running_services(home):
        return services
    await _check_codec(home, implicit=implicit)
    if configured_temporal() is None:
        await TEMPORAL.ensure()  # outside the lock, or a second command would wait with no progress shown
    async with _command_lock(home):
        if (services := read_services(home)) and services.is_up:  # it is starting or stopping
            await _until(home, lambda now: now.is_ready or not now.is_up)
        if services := running_services(home):
            return services
        _check_room(home)
        supervisor = _spawn(home, implicit=implicit)
        await _until(home, lambda now: now.is_up and now.is_ready, gave_up=lambda: supervisor.poll() is not None)
        if services := running_services(home):
            return services
    raise _not_started(home)


async def shut_down(home: Home) -> bool:
    """Stops the services, and returns whether any was running. Open runs continue at the next start."""
    async with _command_lock(home):
        services = read_services(home)
        if services is None or not any(process.is_alive for process in services.processes.values()):
            return False
        with suppress(OSError):  # they must stop even if the disk is full
            write_services(home, replace(services, is_ready=False))  # so that clients do not mistake this for a crash
        await end_processes(services.processes, services.drain_seconds)
        await end_processes((read_services(home) or services).processes, services.drain_seconds)
        return True


async def hand_over(home: Home, message: JsonObject) -> None:
    """Sends a message to the supervisor, and through it to the worker, and waits for the receipt.

    The message holds `credentials`, a run's `env`, or `stay`, which keeps the services up while they are idle.
    """
    _check_room(home)  # the receipt is written to disk
    receipt = secrets.token_hex(8)
    async with _command_lock(home):
        try:
            send_handover(home, {**message, "id": receipt})
        except OSError:
            raise _not_started(home) from None
        await _until(home, lambda now: now.last_handover == receipt)


async def tell_supervisor(home: Home, message: JsonObject) -> None:
    """Sends a message that needs no receipt. The lock keeps it from interleaving with another process's message."""
    async with _command_lock(home):
        await asyncio.to_thread(send_handover, home, message)


async def _check_codec(home: Home, *, implicit: bool) -> None:
    """Refuses a codec that does not work, and keeps a shell that lacks the variable from dropping the last one."""
    if setting := load_config(home).payload_codec:
        from perdure.settings.codec import converter_for  # slow to import

        await converter_for(setting)
    elif implicit and (last := read_services(home)) and last.payload_codec:
        had = f"The local worker last had the payload codec {last.payload_codec}, and this command has none."
        raise Refused(f"{had} {CODEC_REMEDY}\nTo go on without it: perdure up", code="invalid_config")


def _check_room(home: Home) -> None:
    if full := full_disk(home.path):
        raise Unreachable(full)


def _command_lock(home: Home) -> AbstractAsyncContextManager[object]:
    from filelock import AsyncFileLock  # slow to import

    return AsyncFileLock(home.path / "commands.lock")


def _spawn(home: Home, *, implicit: bool) -> subprocess.Popen[bytes]:
    with home.log_file("supervisor").open("ab") as output:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "perdure.local.supervisor", *(["--implicit"] if implicit else [])],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=home.path,
            env={**os.environ, "PERDURE_HOME": str(home.path)},
            start_new_session=True,
        )


async def _until(home: Home, holds: Callable[[Services], bool], gave_up: Callable[[], bool] = lambda: False) -> None:
    deadline = time.monotonic() + _ANSWER_SECONDS
    while not ((services := read_services(home)) and holds(services)) and not gave_up():
        if time.monotonic() > deadline:
            raise _not_started(home)
        await asyncio.sleep(0.01)


def _not_started(home: Home) -> Unreachable:
    path = home.log_file("supervisor")
    lines = path.read_text(errors="replace").splitlines()[-3:] if path.exists() else []
    last_words = takewhile(lambda line: not line.startswith("{"), reversed(lines))  # after its last routine event
    cause = trouble_in(home) or "\n".join([*reversed([*last_words]), f"See {path}, then: perdure up --restart"])
    return Unreachable(f"The local services are not answering.\n{cause}")


async def await_up(home: Home) -> Services:
    """Waits for a supervisor that something else, such as systemd, is starting."""
    await _until(home, lambda now: now.is_up and now.is_ready)
    return await ensure_up(home, implicit=False)
