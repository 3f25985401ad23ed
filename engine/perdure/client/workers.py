"""Makes sure that a worker is available for a client's runs, with the right version and credentials."""

import os

from perdure.client.backend import Backend
from perdure.client.given_temporal import matches_local_worker
from perdure.common.errors import Refused
from perdure.local.owner import is_owners, other_workers, private_queue
from perdure.local.services import hand_over, running_services, shut_down
from perdure.local.state import Services, endpoint_of, fingerprint, this_version
from perdure.model import names
from perdure.settings.credentials import NO_KEY, anthropic_variables
from perdure.store import runs
from perdure.store.runs import RunRow


async def uses_local_worker(backend: Backend, task_queue: str | None = None) -> bool:
    """Whether new runs for the queue go to the local worker.

    With the user's own Temporal, they do if `perdure up` made it serve that queue, or if the queue has no other worker.
    """
    queue = task_queue or backend.config.task_queue
    if not (backend.may_start_services or matches_local_worker(backend)):
        return False
    if backend.existing is None:
        check_local_queue(queue)
        return True
    services, place = running_services(backend.home), (backend.existing["target_host"], backend.namespace)
    is_here = services is not None and (services.address, services.namespace) == place
    if services and is_here and services.shares(queue):
        return True
    if other_workers(await backend.sdk.workers(queue), backend.home):
        return False
    if services and not (is_here and services.own_queue):
        if not backend.may_start_services:  # its program may have only just started a worker
            return False
        raise Refused(
            f"No worker serves {_where(queue, *place)}, and the local one serves "
            f"{_where(services.task_queue, services.address, services.namespace)}. "
            "Start one with perdure worker, or move the local one: perdure up --restart",
            code="no_worker",
        )
    return True


def check_local_queue(queue: str) -> None:
    if queue != names.TASK_QUEUE:
        raise Refused(
            f"The local Temporal has only the task queue {names.TASK_QUEUE}, and not {queue}. "
            "Set TEMPORAL_ADDRESS, or leave out --task-queue and PERDURE_TASK_QUEUE.",
            code="invalid_option",
        )


def local_queue(services: Services, task_queue: str) -> str:
    """Returns the queue on which the local worker takes its owner's runs for this queue."""
    return task_queue if services.shares(task_queue) else services.own_queue or services.task_queue


async def is_for_local_worker(backend: Backend, run_id: str) -> bool:
    """Whether the local worker serves this run, or would if it were up."""
    if backend.existing is None:
        return backend.may_start_services
    if (described := await backend.describe(run_id)) is None:
        return False
    queue, services = described.task_queue, running_services(backend.home)
    if not (queue == private_queue(backend.home) or (services and services.shares(queue))):
        row = await backend.store.read(runs.by_key, described.key)
        if not (row and is_owners(plan := await backend.store.read(runs.plan_of, row.key), backend.home)):
            return False
        queue = plan.home_queue or queue  # whoever serves the shared queue, its file work comes here
    return await uses_local_worker(backend, queue)


async def wake(backend: Backend, run_id: str) -> None:
    """Starts the local services if they are down and the run needs them."""
    if await is_for_local_worker(backend, run_id):
        await _start_services(backend)


async def _start_services(backend: Backend) -> Services:
    was_up = running_services(backend.home) is not None
    services = await backend.ensure_services()
    if services.is_private and not was_up:
        backend.notify(
            f"Started a worker on this machine for {services.address}. It takes only your runs. To end it: perdure down"
        )
    return services


def _where(queue: str, address: str, namespace: str) -> str:
    return f"{address} (namespace {namespace}, task queue {queue})"


def check_key(backend: Backend) -> None:
    services = running_services(backend.home)
    if not (fingerprint(os.environ) or backend.config.api_key_command or (services and services.credentials)):
        raise Refused(NO_KEY, code="no_credentials")


async def up_to_date_worker(backend: Backend, *, needs_key: bool) -> Services:
    """Starts the local services and returns them.

    They get this version of perdure and the caller's credentials, unless a running run prevents it.
    """
    services = await _start_services(backend)
    if services.version != this_version():
        if await _running_run(backend):
            backend.notify(
                f"The worker is perdure {services.version}, and is busy. To upgrade it: perdure up --restart"
            )
        else:
            await shut_down(backend.home)
            services = await backend.ensure_services(implicit=services.is_implicit)
    if (theirs := services.payload_codec) != (own := backend.config.payload_codec):
        raise Refused(
            f"The local worker's payload codec is {theirs or 'none'}, and this command's is {own or 'none'}. "
            "Set PERDURE_PAYLOAD_CODEC to match, or give the worker this command's: perdure up --restart",
            code="invalid_config",
        )
    has_command = backend.config.api_key_command is not None
    other_endpoint = has_command and endpoint_of(os.environ) not in (None, services.endpoint)
    if needs_key and (other_endpoint or fingerprint(os.environ) not in (None, services.credentials)):
        if (services.credentials or has_command) and (busy := await _running_run(backend)):
            raise Refused(
                f"The worker is running {busy} with other credentials than yours. "
                "Wait for it, or move every run to yours: perdure up --restart"
            )
        await hand_over_credentials(backend)
    return services


async def hand_over_credentials(backend: Backend) -> None:
    if fingerprint(os.environ) or backend.config.api_key_command:
        await hand_over(backend.home, {"credentials": anthropic_variables(os.environ)})


async def _running_run(backend: Backend) -> str | None:
    from perdure.client.reading.reader import Reader  # slow to import

    for row in await backend.store.read(runs.unended, backend.namespace):
        if (await backend.store.read(runs.plan_of, row.key)).home_queue not in (None, private_queue(backend.home)):
            continue
        if (await (reader := Reader(backend, row)).check()).status == "running" and not reader.elsewhere:
            return row.run_id
    return None


async def wake_if_open(backend: Backend, row: RunRow) -> None:
    if not await backend.store.read(runs.has_ended, row.key):
        await wake(backend, row.run_id)
