"""Warns when a start returns the run that has its id already, although that run was given other input."""

from collections.abc import Mapping
from contextlib import suppress

from perdure.client.backend import Backend
from perdure.common.errors import Refused
from perdure.common.values import Json, digest
from perdure.model import names
from perdure.planning.requests import plain_request, read_request
from perdure.store import runs


async def warn_of_other_input(backend: Backend, run_id: str, given: Mapping[str, Json]) -> None:
    if not isinstance(before := await _input_of(backend, run_id), dict):
        return
    read_request(now := plain_request(given))
    compared = ["args", *(name for name in ("name", "script") if name in before and name in now)]
    if differing := [name for name in compared if digest(before.get(name)) != digest(now.get(name))]:
        backend.notify(
            f"warning: {run_id} exists already, and differs in its {' and '.join(differing)}. "
            "You get that run, and nothing new is started. For a new run, give another --id."
        )


async def _input_of(backend: Backend, run_id: str) -> Json:
    if row := await backend.store.read(runs.by_id, run_id, backend.namespace):
        return await backend.store.read(runs.request_of, row)
    described = await backend.describe(run_id) if backend.existing else None
    if described is None or described.workflow_type != names.WORKFLOW:
        return None
    with suppress(Refused):  # a start that was refused leaves its id free
        if not described.is_open:
            await backend.sdk.last_summary(run_id)
        async with backend.sdk.client(if_found=True) as client:
            first = await anext(client.get_workflow_handle(run_id, run_id=described.key).fetch_history_events())
            payloads = first.workflow_execution_started_event_attributes.input.payloads
            if payloads and not payloads[0].external_payloads:  # those are in its workers' store
                return (await client.data_converter.decode(payloads[:1]))[0]
    return None
