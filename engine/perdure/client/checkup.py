"""The checks of `perdure doctor`, which try each thing that a run depends on."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from perdure.client import workers
from perdure.client.backend import Backend
from perdure.common.errors import PerdureError, Refused
from perdure.common.text import counted
from perdure.local.diagnosis import damaged_temporal, trouble_in
from perdure.local.services import running_services
from perdure.settings.credentials import cloud_variables
from perdure.settings.home import Home
from perdure.settings.programs import RIPGREP, TEMPORAL
from perdure.store import runs, tickets
from perdure.store.sqlite import DAMAGE_REMEDY, is_damaged
from perdure.workspace.git.repository import GitError, run_git
from perdure.workspace.sandbox.probe import working_sandbox


@dataclass(frozen=True)
class Finding:
    name: str
    ok: bool
    detail: str


async def check_up(*, looks_for_key: bool = True) -> list[Finding]:
    try:
        backend = Backend(Home.open(), print)
    except PerdureError as error:
        return [Finding("home", False, str(error))]
    checks = {
        "store": _store,
        "temporal": _temporal,
        "worker": _worker,
        "key": _key,
        "sandbox": _sandbox,
        "ripgrep": _ripgrep,
        "git": _git,
    }
    if not looks_for_key:
        del checks["key"]
    trouble = trouble_in(backend.home)
    return [
        Finding("home", not trouble, trouble or str(backend.home.path)),
        *[await _finding(name, check, backend) for name, check in checks.items()],
    ]


async def _finding(name: str, check: Callable[[Backend], Awaitable[str]], backend: Backend) -> Finding:
    try:
        return Finding(name, True, await check(backend))
    except (PerdureError, GitError) as error:
        return Finding(name, False, str(error))


async def _store(backend: Backend) -> str:
    if backend.store.files and is_damaged(backend.store.files[0]):
        raise Refused(f"{backend.store.place}: {DAMAGE_REMEDY}")
    return f"{backend.store.place}, with {counted(len(await backend.store.read(runs.unended, backend.namespace)), 'open run')}"


async def _temporal(backend: Backend) -> str:
    if backend.is_down:
        if is_damaged(backend.home.temporal_file):
            raise Refused(damaged_temporal(backend.home))
        return f"{await TEMPORAL.ensure()}, which starts with the first run"
    async with backend.sdk.client() as client:
        await client.count_workflows()
        return f"answering at {client.service_client.config.target_host}"


async def _worker(backend: Backend) -> str:
    if not await workers.uses_local_worker(backend):
        return "another worker serves the task queue"
    if (services := running_services(backend.home)) is None:
        if await backend.store.read(runs.unended, backend.namespace):
            raise Refused("Runs are open, and the local services are down. Bring them back: perdure up")
        if await backend.store.read(tickets.schedule_names, backend.namespace):
            raise Refused("There are schedules, which start nothing while the local services are down: perdure up")
        return "starts with the first run"
    if "worker" not in services.processes or not services.processes["worker"].is_alive:
        raise Refused(f"It keeps exiting. See {backend.home.log_file('worker')}")
    return f"perdure {services.version}, logging to {backend.home.log_file('worker')}"


async def _key(backend: Backend) -> str:
    try:
        workers.check_key(backend)
    except Refused:
        if not (clouds := cloud_variables(os.environ)):
            raise
        return f"none for anthropic. This shell has variables for {', '.join(clouds)}, which were not tried"
    return "found, and not tried"


async def _sandbox(_backend: Backend) -> str:
    return f"{(await working_sandbox()).program} confines commands"


async def _ripgrep(_backend: Backend) -> str:
    return str(await RIPGREP.ensure())


async def _git(_backend: Backend) -> str:
    return run_git("--version", cwd=Path("/"))
