"""Passes the caller's programs, credentials, variables and grants to the local worker."""

import os

from perdure.client import workers
from perdure.client.backend import Backend
from perdure.client.requests import Checked
from perdure.common.errors import Refused
from perdure.local.services import hand_over, running_services
from perdure.model.grants import VARIABLE_GRANTS
from perdure.model.plan import shell_variables
from perdure.planning.checks import needs_anthropic_key, providers_of
from perdure.planning.requests import Request, flag
from perdure.settings.config import NOTIFY_SECRET
from perdure.settings.credentials import cloud_variables, other_provider_variables
from perdure.settings.programs import RIPGREP
from perdure.settings.providers import CLOUDS
from perdure.store import tickets
from perdure.store.connection import Connection
from perdure.workspace.sandbox.program import sandbox_program


async def ready_local_worker(backend: Backend, holder: str, ready: Checked) -> str:
    """Prepares the local worker for a run, and returns the task queue on which to start it.

    `holder` names the run or schedule that gets the caller's variables.
    """
    options = ready.request.options
    if needs_anthropic_key(ready.script, options):
        workers.check_key(backend)
    if not options.stub:
        # The worker would download these too, but nobody would see the progress.
        await RIPGREP.ensure()
        if options.permissions != "full-access":
            await sandbox_program()
    for grant in VARIABLE_GRANTS:
        for name in set(getattr(options, grant)) - os.environ.keys():
            raise Refused(
                f"{flag(grant)} {name}: there is no such variable here. Export it first.", code="invalid_option"
            )
    is_on_clouds = all(name in CLOUDS for name in providers_of(ready.script, options))
    services = await workers.up_to_date_worker(backend, needs_key=not (options.stub or is_on_clouds))
    await hand_over_variables(backend, holder, ready.request)
    if (queue := workers.local_queue(services, ready.task_queue)) != ready.task_queue:
        backend.notify(f"No worker serves the task queue {ready.task_queue}, so this goes to your own, on {queue}.")
    return queue


async def hand_over_variables(backend: Backend, holder: str, request: Request) -> None:
    wanted = [*request.options.env, *request.options.trusted_env, *([NOTIFY_SECRET] if request.options.notify else [])]
    if not request.options.stub:
        wanted += other_provider_variables(os.environ)
    if request.options.mcp_config and not request.options.stub:
        from perdure.tools.mcp.config import read_servers, variables_in  # slow to import

        wanted += variables_in(read_servers(request.options.mcp_config))
    values = {name: os.environ[name] for name in wanted if name in os.environ}
    # Every run gets them, since a script can compute its provider, and the files that they name must be hidden.
    clouds = {} if request.options.stub else cloud_variables(os.environ)
    if values or clouds:
        await hand_over(backend.home, {"run_id": holder, "env": values, "clouds": clouds})


async def issue_ticket(backend: Backend, issue: tickets.Issue, holder: str, ready: Checked) -> None:
    """Stores a ticket and the permission to serve its folder or repository, in one commit since every start waits."""
    services = running_services(backend.home) if ready.is_local else None
    if not services or services.own_queue:  # the worker of an earlier release looks for the name alone
        holder = tickets.holder(backend.namespace, holder)

    def write(connection: Connection) -> None:
        issue(connection, holder, ready.plain, shell_variables(os.environ))
        if not ready.is_local:
            return
        if (options := ready.request.options).repo:
            tickets.serve_repository(connection, options.repo)
        else:
            tickets.serve_folder(connection, os.path.realpath(options.workspace))

    await backend.store.write(write)
