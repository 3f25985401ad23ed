"""Keeps one home's Temporal server and worker alive. Run as `python -m perdure.local.supervisor [--implicit]`."""

import asyncio
import json
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

import psutil
import structlog
from filelock import FileLock, Timeout
from temporalio.client import Client
from temporalio.envconfig import ClientConnectConfig
from temporalio.service import RPCError

from perdure.common.errors import PerdureError, Refused, Unreachable
from perdure.common.logs import configure_logs
from perdure.common.pipes import lines_of
from perdure.common.quantities import seconds_in
from perdure.local import namespace, owner
from perdure.local.caller_variables import CallerVariables
from perdure.local.codec_service import CodecService
from perdure.local.diagnosis import RECENT_SECONDS, trouble_in
from perdure.local.processes import end_processes
from perdure.local.server import choose_ports, server_command
from perdure.local.state import (
    Process,
    Services,
    endpoint_of,
    fingerprint,
    handover_pipe,
    read_services,
    this_version,
    write_services,
)
from perdure.model.names import TASK_QUEUE
from perdure.settings.config import load_config
from perdure.settings.credentials import adopt
from perdure.settings.home import Home
from perdure.settings.large_payloads import data_converter
from perdure.settings.programs import TEMPORAL
from perdure.settings.providers import PROVIDER_PREFIXES
from perdure.settings.temporal import configured_temporal, connect
from perdure.store.database import Store

IDLE_SECONDS = 30 * 60
_START_SECONDS, _TRIES_TO_START = 60, 3
_WORKER = (sys.executable, "-P", "-m", "perdure.worker")
_MAX_LOG_BYTES = 20 << 20

log = structlog.get_logger()


class Supervisor:
    def __init__(self, home: Home, *, implicit: bool, idle_seconds: float = IDLE_SECONDS) -> None:
        self._home, self._config, self._idle_seconds = home, load_config(home), idle_seconds
        self._last = read_services(home)
        self._children: dict[str, asyncio.subprocess.Process] = {}
        self._variables = CallerVariables()
        self._is_implicit, self._existing = implicit, configured_temporal()
        self._retry: asyncio.TimerHandle | None = None

    async def run(self) -> None:
        with FileLock(self._home.path / "supervisor.lock", timeout=0):
            if self._last:  # a supervisor that was killed leaves its children running
                await end_processes(self._last.children, self._last.drain_seconds)
            codec = None
            if self._existing is None and self._config.has_codec_endpoint:
                codec = CodecService(self._home, self._config, self._last.codec_url if self._last else None)
            self._state = self._first_state(codec.url if codec else None)
            write_services(self._home, self._state)
            handover_pipe(self._home).unlink(missing_ok=True)
            os.mkfifo(handover_pipe(self._home), 0o600)
            pipe = os.open(handover_pipe(self._home), os.O_RDWR)  # also for writing, so that reads never reach EOF
            duties = [self._keep_alive("worker", lambda: _WORKER), self._take_handovers(pipe), self._watch()]
            if self._existing is None:
                duties.append(self._keep_alive("server", partial(self._server_command, await TEMPORAL.ensure())))
            if codec:
                duties.append(codec.serve(self._state.namespace))
            tasks = [asyncio.ensure_future(duty) for duty in duties]
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, tasks[0].cancel)
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            await self._shut_down(tasks)
            for task in done:
                if not task.cancelled():
                    task.result()

    def _first_state(self, codec_url: str | None) -> Services:
        if self._existing:
            ports, address, ui_url = None, self._existing["target_host"], self._config.ui_url
        else:
            ports = choose_ports(self._last.ports if self._last else None)
            address, ui_url = ports.address, ports.ui_url
        return Services(
            address=address,
            namespace=self._existing.get("namespace", "default") if self._existing else "default",
            ui_url=ui_url,
            ports=ports,
            version=this_version(),
            credentials=fingerprint(os.environ),
            endpoint=endpoint_of(os.environ),
            is_implicit=self._is_implicit,
            payload_codec=self._config.payload_codec,
            codec_url=codec_url,
            drain_seconds=self._config.drain_seconds,
            processes={"supervisor": Process.of(os.getpid())},
            task_queue=self._config.task_queue if self._existing else TASK_QUEUE,
            own_queue=owner.private_queue(self._home) if self._existing else None,
        )

    def _publish(self, **changes: object) -> None:
        """Updates the state and writes it to its file. If the disk is full, it retries later instead of raising."""
        self._state = replace(self._state, **changes)  # type: ignore[arg-type]
        if self._retry:
            self._retry.cancel()
        try:
            write_services(self._home, self._state)
        except OSError:
            self._retry = asyncio.get_running_loop().call_later(1, self._publish)

    def _server_command(self, program: Path) -> list[str]:
        """Returns the server's command line, with new ports if another program took one while the server was down."""
        if (ports := choose_ports(self._state.ports)) != self._state.ports:
            self._publish(ports=ports, address=ports.address, ui_url=ports.ui_url)
            if worker := self._children.get("worker"):
                with suppress(ProcessLookupError):
                    worker.kill()  # it cannot drain without its server, and its replacement reads the new address
        return server_command(program, self._home, ports, self._state.codec_url)

    async def _keep_alive(self, name: str, command: Callable[[], Sequence[str]]) -> None:
        pause, failures = 0.1, 0
        while True:
            self._children[name] = child = await self._spawn(name, command())
            started = time.monotonic()
            with suppress(psutil.Error):  # it may be gone already
                self._publish(processes={**self._state.processes, name: Process.of(child.pid)})
            if name == "worker":
                self._tell_worker(b"".join(json.dumps(each).encode() + b"\n" for each in self._variables.as_messages()))
            code = await child.wait()
            log.warning("service.exited", service=name, code=code, log=str(self._home.log_file(name)))
            failures = failures + 1 if code > 0 else 0
            if failures >= _TRIES_TO_START and not self._state.is_ready:
                raise Unreachable(
                    trouble_in(self._home) or f"The {name} keeps exiting. See {self._home.log_file(name)}"
                )
            pause = 0.1 if time.monotonic() - started > 1 else min(2 * pause, 5.0)
            await asyncio.sleep(pause)

    async def _spawn(self, name: str, command: Sequence[str]) -> asyncio.subprocess.Process:
        path = self._home.log_file(name)
        if path.exists() and path.stat().st_size > _MAX_LOG_BYTES:
            path.replace(path.with_suffix(".log.1"))
        environment = {**os.environ, "PERDURE_HOME": str(self._home.path)}
        if name == "server":
            environment = {
                key: value
                for key, value in environment.items()
                if not key.startswith(("ANTHROPIC_", "TEMPORAL_", *PROVIDER_PREFIXES))
            }
            environment.setdefault("GOGC", "400")  # uses more memory to save CPU time
        with path.open("ab") as output:
            return await asyncio.create_subprocess_exec(
                *command,
                stdin=asyncio.subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=environment,
                cwd=self._home.path,
                start_new_session=True,
            )

    def _tell_worker(self, lines: bytes) -> None:
        if (worker := self._children.get("worker")) and worker.stdin and worker.returncode is None:
            worker.stdin.write(lines)

    async def _take_handovers(self, pipe: int) -> None:
        async for line in lines_of(pipe):
            message = json.loads(line)
            if "credentials" in message:
                adopt(message["credentials"])
            self._variables.apply(message)
            self._tell_worker(line)
            if "id" not in message:  # it is from the worker, which waits for no receipt
                continue
            is_implicit = self._state.is_implicit and not message.get("stay")
            self._publish(
                credentials=fingerprint(os.environ),
                endpoint=endpoint_of(os.environ),
                last_handover=message["id"],
                is_implicit=is_implicit,
                task_queue=message.get("task_queue", self._state.task_queue),
            )

    async def _watch(self) -> None:
        """Marks the services ready, and returns once they have been idle too long, unless `perdure up` keeps them."""
        await self._await_server()
        self._publish(is_ready=True)
        log.info("services.ready", address=self._state.address, ui=self._state.ui_url)
        last_busy = time.monotonic()
        while time.monotonic() - last_busy < self._idle_seconds:
            await asyncio.sleep(self._idle_seconds / 30)
            if not self._state.is_implicit or await self._is_busy():
                last_busy = time.monotonic()
        log.info("services.idle")

    async def _connect(self) -> Client:
        return await connect(self._existing or ClientConnectConfig(target_host=self._state.address))

    async def _is_busy(self) -> bool:
        try:
            if self._existing is None:
                return await namespace.is_busy(await self._connect(), self._idle_seconds / 15)
            return await self._has_owners_work(self._existing)
        except (PerdureError, RPCError):
            return True

    async def _has_owners_work(self, temporal: ClientConnectConfig) -> bool:
        """Other people's workflows and schedules must not keep the worker up."""
        with closing(Store(self._config.store_url(self._home))) as store:
            client = await connect(temporal, data_converter=data_converter(store))
            return bool(
                await namespace.is_queue_busy(client, owner.private_queue(self._home), self._idle_seconds / 15)
                or await owner.queues_of_runs(client, store, self._home)
                or await owner.queues_of_schedules(client, store, self._home)
            )

    async def _await_server(self) -> None:
        began = time.monotonic()
        while True:
            try:
                client = await self._connect()
                if self._state.ports:
                    await namespace.prepare(client, timedelta(seconds=seconds_in("retention", self._config.retention)))
            except (Unreachable, RPCError) as error:
                waited = time.monotonic() - began
                if waited > RECENT_SECONDS and (trouble := trouble_in(self._home)):  # not from an earlier start
                    raise Unreachable(trouble) from None
                if waited > _START_SECONDS:
                    raise Unreachable(f"{error}\nSee {self._home.log_file('server')}") from None
                await asyncio.sleep(0.05)
            else:
                return

    async def _shut_down(self, tasks: list[asyncio.Task[None]]) -> None:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await end_processes(self._state.children, self._state.drain_seconds)
        with suppress(TimeoutError):  # asyncio complains of a child that it has not reaped
            await asyncio.wait_for(asyncio.gather(*(child.wait() for child in self._children.values())), 1)
        self._publish(is_ready=False)


def _schedule_as_batch() -> None:
    """The services inherit this. They keep their share of the CPU, but do not interrupt each other at each message."""
    if sys.platform == "linux":
        with suppress(OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


async def supervise(home: Home, *, implicit: bool) -> None:
    configure_logs()
    _schedule_as_batch()
    try:
        await Supervisor(home, implicit=implicit).run()
    except Timeout:
        raise Refused("The local services are already up. Stop them first: perdure down") from None


if __name__ == "__main__":
    try:
        asyncio.run(supervise(Home.open(), implicit="--implicit" in sys.argv))
    except PerdureError as error:
        sys.exit(str(error))
