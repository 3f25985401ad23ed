"""Checks a request, starts its run, and waits until a worker has accepted or refused it."""

import asyncio
import os
import re
import secrets
import time
from contextlib import suppress
from pathlib import Path

from perdure.client import local_http, workers
from perdure.client.backend import Backend
from perdure.common.errors import Refused, Unreachable
from perdure.common.values import Json, JsonObject, encode
from perdure.local.programs import RIPGREP, sandbox_program
from perdure.local.services import hand_over
from perdure.run import markdown
from perdure.run.admission import check_request
from perdure.run.options import Options, read_request
from perdure.run.plan import SHELL_VARIABLES
from perdure.script.find import resolve_script
from perdure.store import runs, tickets
from perdure.store.runs import RunRow

_MAX_INLINE_REQUEST_BYTES = 1_000_000
_PATIENCE_SECONDS, _ASKING_SECONDS = 30, 0.4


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

    title = markdown.title(script.meta) if script else ""
    await _start_workflow(backend, run_id, plain, title, markdown.arguments(request.args_json))
    return await _accepted(backend, run_id)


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


async def _start_workflow(backend: Backend, run_id: str, plain: JsonObject, summary: str, details: str) -> None:
    is_large = len(encode(plain)) > _MAX_INLINE_REQUEST_BYTES
    if not (backend.existing or is_large):
        with suppress(Unreachable):  # the SDK waits for a server that is being restarted
            return await local_http.start(backend.local_services(), run_id, plain, summary, details)
    return await backend.workflows.start(run_id, plain, summary, details, is_large=is_large)


async def _accepted(backend: Backend, run_id: str) -> RunRow | str:
    asked = time.monotonic()
    deadline = asked + _PATIENCE_SECONDS
    while not (row := await backend.store.read(runs.by_id, run_id)):
        if time.monotonic() - asked > _ASKING_SECONDS:
            if await _has_begun(backend, run_id):
                return await backend.store.read(runs.by_id, run_id) or run_id
            asked = time.monotonic()
        if asked > deadline:
            deadline = float("inf")
            backend.notify(f"No worker has taken {run_id} yet. Check with: perdure doctor")
        await asyncio.sleep(0.01)
    return row


async def _has_begun(backend: Backend, run_id: str) -> bool:
    """Raises Refused if a worker did."""
    try:
        standing = await backend.standing(run_id)
    except Unreachable:
        if backend.existing or backend.is_down:
            raise
        return False  # the server is being restarted
    if standing and not standing.is_open:
        return (await backend.workflows.last_summary(run_id)).has_ended
    return backend.existing is not None and await backend.workflows.has_begun(run_id)
