"""Makes sure that a worker is available for a client's runs, with the right version and credentials."""

import os

from perdure.client.backend import Backend
from perdure.client.given_temporal import matches_local_worker
from perdure.client.reading.reader import Reader
from perdure.common.errors import Refused
from perdure.local.services import hand_over, running_services, shut_down
from perdure.local.state import Services, endpoint_of, fingerprint, this_version
from perdure.model import names
from perdure.settings.credentials import NO_KEY, anthropic_variables
from perdure.store import runs
from perdure.store.runs import RunRow


async def uses_local_worker(backend: Backend) -> bool:
    """Whether new runs go to the local worker. With the user's own Temporal, they do only if it has no other worker."""
    if not backend.may_start_services:
        return matches_local_worker(backend)
    if backend.existing is None:
        return True
    services = running_services(backend.home)
    if services and services.address == backend.existing["target_host"]:
        return True
    if set(await backend.sdk.workers()) - {backend.home.worker_identity}:
        return False
    if services:
        address = backend.existing["target_host"]
        raise Refused(
            f"No worker serves {address}, and the local one serves {services.address}. Move it: perdure up --restart",
            code="no_worker",
        )
    return True


async def is_for_local_worker(backend: Backend, run_id: str) -> bool:
    """Whether the local worker serves this run. A run on another task queue is for a worker with the plugin."""
    if backend.existing is None:
        return backend.may_start_services
    described = await backend.describe(run_id)
    return described is not None and described.task_queue == names.TASK_QUEUE and await uses_local_worker(backend)


async def wake(backend: Backend, run_id: str) -> None:
    """Starts the local services if they are down and the run needs them."""
    if await is_for_local_worker(backend, run_id):
        await backend.ensure_services()


def check_key(backend: Backend) -> None:
    services = running_services(backend.home)
    if not (fingerprint(os.environ) or backend.config.api_key_command or (services and services.credentials)):
        raise Refused(NO_KEY, code="no_credentials")


async def up_to_date_worker(backend: Backend, *, needs_key: bool) -> Services:
    """Starts the local services and returns them.

    They get this version of perdure and the caller's credentials, unless a running run prevents it.
    """
    services = await backend.ensure_services()
    if services.version != this_version():
        if await _running_run(backend):
            backend.notify(
                f"The worker is perdure {services.version}, and is busy. To upgrade it: perdure up --restart"
            )
        else:
            await shut_down(backend.home)
            services = await backend.ensure_services(implicit=services.is_implicit)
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
    for row in await backend.store.read(runs.unended):
        if (await (reader := Reader(backend, row)).check()).status == "running" and not reader.elsewhere:
            return row.run_id
    return None


async def wake_if_open(backend: Backend, row: RunRow) -> None:
    if not await backend.store.read(runs.has_ended, row.key):
        await wake(backend, row.run_id)
