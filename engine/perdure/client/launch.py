"""Starts a run, and waits until a worker has accepted or refused it."""

import asyncio
import re
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from perdure.client.backend import Backend
from perdure.client.handover import issue_ticket, ready_local_worker
from perdure.client.requests import MAX_INLINE_BYTES, Checked, checked
from perdure.client.same_id import warn_of_other_input
from perdure.client.transport import http
from perdure.client.transport.start import WorkflowStart
from perdure.common.errors import Refused, Unreachable
from perdure.common.values import Json, encode
from perdure.model import names
from perdure.store import runs, tickets
from perdure.store.runs import RunRow

_PATIENCE_SECONDS, _CLONING_SECONDS, _ASKING_SECONDS = 30, 10, 0.4


async def start_run(
    backend: Backend,
    given: Mapping[str, Json],
    chosen_id: str | None,
    usual_queue: str | None = None,
    on_sent: Callable[[], object] = lambda: None,
) -> RunRow | str:
    """Starts a run and returns its row, or only its id if its worker writes to another store.

    `on_sent` is called once Temporal has the run, before the wait for a worker to accept it.
    """
    if chosen_id is not None:
        check_id(chosen_id, "a run's id")
        await warn_of_other_input(backend, chosen_id, given)
        if started := await _started_before(backend, chosen_id):
            return started
    ready = await checked(backend, given, usual_queue)
    run_id = chosen_id or _new_id(ready.name)
    if ready.is_local:
        ready = replace(ready, task_queue=await ready_local_worker(backend, run_id, ready))
        # Meanwhile a start with the same id may have begun and failed, which would leave the id free in Temporal.
        if chosen_id and (started := await _started_before(backend, chosen_id)):
            return started
        await issue_ticket(backend, tickets.issue, run_id, ready)
    await _start_workflow(backend, run_id, ready)
    on_sent()
    if ready.request.options.repo is None:
        return await _accepted(
            backend, run_id, _PATIENCE_SECONDS, f"No worker has taken {run_id} yet. Check with: perdure doctor"
        )
    try:
        return await _accepted(backend, run_id, _CLONING_SECONDS, f"{run_id} begins once its repository is cloned.")
    except asyncio.CancelledError:  # the caller has no handle by which to stop it
        await backend.sdk.cancel(run_id)
        raise


def check_id(text: str, what: str) -> None:
    if not re.fullmatch(r"\w[\w.:@+=-]{0,199}", text, re.A) or text == "last":
        raise Refused(
            f"{text!r} cannot be {what}. Use up to 200 letters, digits, dots and dashes, and not 'last'.",
            code="invalid_option",
        )


async def _started_before(backend: Backend, run_id: str) -> RunRow | str | None:
    if (row := await backend.store.read(runs.by_id, run_id, backend.namespace)) or backend.existing is None:
        return row
    if (described := await backend.describe(run_id)) and described.workflow_type != names.WORKFLOW:
        raise Refused(
            f"{run_id} is the id of a {described.workflow_type} workflow. Give another.", code="already_exists"
        )
    if described and not described.is_open:
        with suppress(Refused):  # a start that was refused leaves its id free
            return (await backend.sdk.last_summary(run_id)).run_id
    return None


def _new_id(name: str) -> str:
    return f"{re.sub(r'[^a-z0-9]+', '-', name.lower())[:48].strip('-') or 'run'}-{secrets.token_hex(3)}"


async def _start_workflow(backend: Backend, run_id: str, ready: Checked) -> None:
    start = WorkflowStart(run_id, ready.plain, *ready.headings, ready.task_queue)
    is_large = len(encode(ready.plain)) > MAX_INLINE_BYTES
    if not (backend.existing or is_large or backend.config.payload_codec):
        with suppress(Unreachable):  # the SDK waits for a server that is being restarted
            return await http.start(backend.local_services(), start)
    return await backend.sdk.start(start, is_large=is_large)


async def _accepted(backend: Backend, run_id: str, patience: float, message: str) -> RunRow | str:
    asked = time.monotonic()
    deadline, told = asked + patience, None
    while not (row := await backend.store.read(runs.by_id, run_id, backend.namespace)):
        if time.monotonic() - asked > _ASKING_SECONDS:
            if await _has_begun(backend, run_id):
                return await backend.store.read(runs.by_id, run_id, backend.namespace) or run_id
            if (trouble := backend.local_trouble) and trouble != told:
                backend.notify(f"{run_id} is waiting to begin. {(told := trouble)}")
            asked = time.monotonic()
        if asked > deadline:
            deadline = float("inf")
            backend.notify(message)
        await asyncio.sleep(0.01)
    return row


async def _has_begun(backend: Backend, run_id: str) -> bool:
    """Whether a worker has accepted the run. Raises Refused if a worker has refused it."""
    try:
        described = await backend.describe(run_id)
    except Unreachable:
        if backend.existing or backend.is_down:
            raise
        return False  # the server is being restarted
    if described and not described.is_open:
        return (await backend.sdk.last_summary(run_id)).has_ended
    return backend.existing is not None and await backend.sdk.has_begun(run_id)
