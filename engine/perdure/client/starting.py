"""Checks a request, starts its run, and waits until a worker has accepted or refused it."""

import asyncio
import os
import re
import secrets
import time
from contextlib import suppress
from pathlib import Path

from temporalio.client import Client as Temporal
from temporalio.client import WorkflowFailureError, WorkflowHandle, WorkflowQueryFailedError
from temporalio.common import WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.service import RPCError

from perdure.client import workers
from perdure.client.backend import RPC_TIMEOUT, Backend
from perdure.common.errors import Refused
from perdure.common.text import one_line
from perdure.common.values import Json, JsonObject, encode
from perdure.local.programs import RIPGREP, sandbox_program
from perdure.local.services import hand_over
from perdure.run.admission import check_request
from perdure.run.options import Options, read_request
from perdure.run.plan import SHELL_VARIABLES
from perdure.script.find import resolve_script
from perdure.script.model import Script
from perdure.store import runs, tickets
from perdure.store.runs import RunRow
from perdure.temporal import names
from perdure.temporal.payloads import pack

_MAX_INLINE_REQUEST_BYTES = 1_000_000
_PATIENCE_SECONDS = 30


async def start_run(backend: Backend, given: JsonObject, run_id: str | None) -> RunRow | str:
    """Gives only the id if the run is not in this store, as when its worker has another."""
    if run_id is not None:
        if not re.fullmatch(r"\w[\w.:@+=-]{0,199}", run_id, re.A) or run_id == "last":
            raise Refused(
                f"{run_id!r} cannot be a run's id. Use up to 200 letters, digits, dots and dashes, and not 'last'."
            )
        if started := await backend.store.read(runs.by_id, run_id):
            return started
    is_local = await workers.uses_local_worker(backend)
    plain = _with_absolute_paths(given)
    request = read_request(plain)
    workspace = Path(request.options.workspace)
    if is_local and not workspace.is_dir():
        raise Refused(f"The workspace {workspace} is not a folder. Check --workspace.")
    script = None
    if workspace.is_dir() or request.source.script is not None:  # else the paths are another machine's
        check_request(script := resolve_script(request.source, workspace), request)
    run_id = run_id or _new_id(script.meta.name if script else request.source.name or "run")
    if is_local:
        await _ready_local_worker(backend, run_id, plain, request.options)

    async with backend.temporal() as client:
        handle = await _start_workflow(client, run_id, plain, script)
        return await _accepted(backend, handle)


def _with_absolute_paths(given: JsonObject) -> JsonObject:
    def absolute(path: Json) -> Json:
        return os.path.abspath(os.path.expanduser(path)) if isinstance(path, str | os.PathLike) else path

    plain = {"workspace": ".", **{name: value for name, value in given.items() if value is not None or name == "args"}}
    plain |= {name: absolute(plain[name]) for name in ("workspace", "file") if name in plain}
    if isinstance(plain.get("writable"), list | tuple):
        plain["writable"] = [absolute(path) for path in plain["writable"]]
    return plain


def _new_id(name: str) -> str:
    return f"{re.sub(r'[^a-z0-9]+', '-', name.lower())[:48].strip('-') or 'run'}-{secrets.token_hex(3)}"


async def _ready_local_worker(backend: Backend, run_id: str, plain: JsonObject, options: Options) -> None:
    if not options.stub:
        workers.check_key(backend)
        # The worker would fetch these too, but with nobody to see its progress.
        await RIPGREP.ensure()
        if options.permissions != "full-access":
            await sandbox_program()
    for name in options.env:
        if name not in os.environ:
            raise Refused(f"--env {name}: there is no such variable here. Export it first.")
    await workers.up_to_date_worker(backend, needs_key=not options.stub)
    if options.env:
        await hand_over(backend.home, {"run_id": run_id, "env": {name: os.environ[name] for name in options.env}})
    shell = {name: os.environ[name] for name in SHELL_VARIABLES if name in os.environ}
    await asyncio.gather(
        backend.store.write(tickets.issue, run_id, plain, shell),
        backend.store.write(tickets.serve_folder, os.path.realpath(options.workspace)),
    )


async def _start_workflow(
    client: Temporal, run_id: str, plain: JsonObject, script: Script | None
) -> WorkflowHandle[Json, Json]:
    try:
        return await client.start_workflow(
            names.WORKFLOW,
            pack(plain) if len(encode(plain)) > _MAX_INLINE_REQUEST_BYTES else plain,
            id=run_id,
            task_queue=names.TASK_QUEUE,
            task_timeout=names.TASK_TIMEOUT,
            # A refused start fails its workflow, and must leave the id free.
            id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            static_summary=re.sub(r"[^\w .-]", " ", one_line(script.meta.name, 48)) if script else None,
            rpc_timeout=RPC_TIMEOUT,
        )
    except WorkflowAlreadyStartedError:
        return client.get_workflow_handle(run_id)


async def _accepted(backend: Backend, handle: WorkflowHandle[Json, Json]) -> RunRow | str:
    closed = asyncio.ensure_future(handle.result())
    elsewhere = asyncio.ensure_future(_accepted_elsewhere(handle)) if backend.existing else closed
    deadline = time.monotonic() + _PATIENCE_SECONDS
    try:
        while True:
            is_over = closed.done() or elsewhere.done()
            if row := await backend.store.read(runs.by_id, handle.id):
                return row
            if is_over:
                error = closed.exception() if closed.done() else None
                cause = error.cause if isinstance(error, WorkflowFailureError) else None
                if isinstance(cause, ApplicationError) and cause.type == names.REFUSED:
                    raise Refused(cause.message)
                if backend.existing or not isinstance(error, RPCError):
                    return handle.id
                closed = elsewhere = asyncio.ensure_future(handle.result())  # the server is being restarted
            if time.monotonic() > deadline:
                deadline = float("inf")
                backend.notify(f"No worker has taken {handle.id} yet. Check with: perdure doctor")
            await asyncio.wait([closed, elsewhere], timeout=0.01, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in (closed, elsewhere):
            if not task.cancel():
                task.cancelled() or task.exception()


async def _accepted_elsewhere(handle: WorkflowHandle[Json, Json]) -> None:
    while True:
        await asyncio.sleep(0.5)
        with suppress(RPCError, WorkflowQueryFailedError):
            if (await handle.query("status"))["name"]:
                return
