"""Keeps one home's Temporal server and worker alive. Run as `python -m perdure.local.supervisor [--implicit]`."""

import asyncio
import json
import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import structlog
from filelock import FileLock, Timeout
from temporalio.api.namespace.v1 import NamespaceConfig
from temporalio.api.workflowservice.v1 import UpdateNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConnectConfig
from temporalio.service import RPCError

from perdure.agent.credentials import PROGRAM_PREFIXES, adopt
from perdure.common.errors import PerdureError, Refused, Unreachable
from perdure.common.logs import configure_logs
from perdure.common.pipes import lines_of
from perdure.local.config import load_config
from perdure.local.home import Home
from perdure.local.processes import end_processes
from perdure.local.programs import TEMPORAL
from perdure.local.search_attributes import is_searchable
from perdure.local.server import LOOPBACK, choose_ports, configured_temporal, connect, server_command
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
from perdure.run.options import seconds_in

IDLE_SECONDS = 30 * 60
_START_SECONDS = 60
_MAX_LOG_BYTES = 20 << 20

log = structlog.get_logger()


class Supervisor:
    def __init__(self, home: Home, *, implicit: bool, idle_seconds: float = IDLE_SECONDS) -> None:
        self._home, self._config, self._idle_seconds = home, load_config(home), idle_seconds
        self._last = read_services(home)
        self._children: dict[str, asyncio.subprocess.Process] = {}
        self._granted: dict[str, bytes] = {}
        """The values of `--env` for each run, for a worker that has to be started again."""
        self._is_implicit = implicit

    async def run(self) -> None:
        with FileLock(self._home.path / "supervisor.lock", timeout=0):
            if self._last:  # a supervisor that was killed leaves its children running
                await end_processes(self._last.children, self._last.drain_seconds)
            temporal = self._choose_temporal()
            handover_pipe(self._home).unlink(missing_ok=True)
            os.mkfifo(handover_pipe(self._home), 0o600)
            pipe = os.open(handover_pipe(self._home), os.O_RDWR)  # as a writer too, so that it never reads as closed
            worker = [sys.executable, "-P", "-m", "perdure.worker.local"]
            duties = [self._keep_alive("worker", worker), self._take_handovers(pipe), self._watch(temporal)]
            if ports := self._state.ports:
                program = await TEMPORAL.ensure()
                duties.append(self._keep_alive("server", server_command(program, self._home, ports)))
            tasks = [asyncio.ensure_future(duty) for duty in duties]
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, tasks[0].cancel)
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            await self._shut_down(tasks)
            for task in done:
                if not task.cancelled():
                    task.result()

    def _choose_temporal(self) -> ClientConnectConfig:
        existing = configured_temporal()
        ports = None if existing else choose_ports(self._last.ports if self._last else None)
        temporal = existing or ClientConnectConfig(target_host=f"{LOOPBACK}:{ports and ports.grpc}")
        self._state = Services(
            address=temporal["target_host"],
            namespace=temporal.get("namespace", "default"),
            ui_url=f"http://{LOOPBACK}:{ports.ui}" if ports else self._config.ui_url,
            ports=ports,
            version=this_version(),
            credentials=fingerprint(os.environ),
            endpoint=endpoint_of(os.environ),
            is_implicit=self._is_implicit,
            drain_seconds=self._config.drain_seconds,
            processes={"supervisor": Process.of(os.getpid())},
        )
        self._publish()
        return temporal

    def _publish(self, **changes: object) -> None:
        self._state = replace(self._state, **changes)  # type: ignore[arg-type]
        write_services(self._home, self._state)

    async def _keep_alive(self, name: str, command: list[str]) -> None:
        pause = 0.1
        while True:
            path = self._home.log_file(name)
            if path.exists() and path.stat().st_size > _MAX_LOG_BYTES:
                path.replace(path.with_suffix(".log.1"))
            environment = {**os.environ, "PERDURE_HOME": str(self._home.path)}
            if name == "server":
                environment = {
                    key: value
                    for key, value in environment.items()
                    if not key.startswith(("ANTHROPIC_", "TEMPORAL_", *PROGRAM_PREFIXES))
                }
                environment.setdefault("GOGC", "400")  # trades memory for a fifth of its CPU
            with path.open("ab") as output:
                self._children[name] = child = await asyncio.create_subprocess_exec(
                    *command,
                    stdin=asyncio.subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    env=environment,
                    cwd=self._home.path,
                    start_new_session=True,
                )
            started = time.monotonic()
            with suppress(Exception):  # it may be gone already, and a full disk must not end the supervisor
                self._publish(processes={**self._state.processes, name: Process.of(child.pid)})
            if name == "worker":
                self._tell_worker(b"".join(self._granted.values()))
            log.warning("service.exited", service=name, code=await child.wait(), log=str(path))
            pause = 0.1 if time.monotonic() - started > 1 else min(2 * pause, 5.0)
            await asyncio.sleep(pause)

    def _tell_worker(self, lines: bytes) -> None:
        if (worker := self._children.get("worker")) and worker.stdin and worker.returncode is None:
            worker.stdin.write(lines)

    async def _take_handovers(self, pipe: int) -> None:
        async for line in lines_of(pipe):
            message = json.loads(line)
            if "credentials" in message:
                adopt(message["credentials"])
            if "env" in message:
                self._granted[message["run_id"]] = (
                    json.dumps({key: message[key] for key in ("run_id", "env")}).encode() + b"\n"
                )
            self._tell_worker(line)
            is_implicit = self._state.is_implicit and not message.get("stay")
            self._publish(
                credentials=fingerprint(os.environ),
                endpoint=endpoint_of(os.environ),
                last_handover=message["id"],
                is_implicit=is_implicit,
            )

    async def _watch(self, temporal: ClientConnectConfig) -> None:
        """Returns when services that nobody asked to keep have been idle for long enough."""
        client = await self._await_server(temporal)
        self._publish(is_ready=True)
        log.info("services.ready", address=self._state.address, ui=self._state.ui_url)
        last_busy = time.monotonic()
        while time.monotonic() - last_busy < self._idle_seconds:
            await asyncio.sleep(self._idle_seconds / 30)
            if not self._state.is_implicit or await _is_busy(client, self._idle_seconds):
                last_busy = time.monotonic()
        log.info("services.idle")

    async def _await_server(self, temporal: ClientConnectConfig) -> Client:
        deadline = time.monotonic() + _START_SECONDS
        while True:
            try:
                client = await connect(temporal)
                if self._state.ports:
                    if not await is_searchable(client):
                        raise Unreachable("The server has not registered perdure's search attributes.")
                    config = NamespaceConfig()
                    config.workflow_execution_retention_ttl.FromTimedelta(
                        timedelta(seconds=seconds_in("retention", self._config.retention))
                    )
                    await client.workflow_service.update_namespace(
                        UpdateNamespaceRequest(namespace=client.namespace, config=config)
                    )
            except (Unreachable, RPCError) as error:
                if time.monotonic() > deadline:
                    raise Unreachable(f"{error}\nSee {self._home.log_file('server')}") from None
                await asyncio.sleep(0.05)
            else:
                return client

    async def _shut_down(self, tasks: list[asyncio.Task[None]]) -> None:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await end_processes(self._state.children, self._state.drain_seconds)
        self._publish(is_ready=False)


async def _is_busy(client: Client, idle_seconds: float) -> bool:
    """Whether a run is open or has just ended, or a schedule exists."""
    try:
        since = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - idle_seconds / 15))
        if (await client.count_workflows(f"ExecutionStatus = 'Running' OR CloseTime > '{since}'")).count:
            return True
        return any([True async for _ in await client.list_schedules()])
    except RPCError:
        return True


async def supervise(home: Home, *, implicit: bool) -> None:
    configure_logs()
    try:
        await Supervisor(home, implicit=implicit).run()
    except Timeout:
        raise Refused("The local services are already up. Stop them first: perdure down") from None


if __name__ == "__main__":
    try:
        asyncio.run(supervise(Home.open(), implicit="--implicit" in sys.argv))
    except PerdureError as error:
        sys.exit(str(error))
