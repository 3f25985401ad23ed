"""The commands that start and stop services: up, down and worker."""

import os
from typing import TYPE_CHECKING, Any

import click

from perdure.cli.command import command
from perdure.cli.options import given_flags, grant_options, task_queue_option
from perdure.cli.render.terminal import show, show_json, tell
from perdure.common.errors import Refused

if TYPE_CHECKING:
    from perdure.local.state import Services


@command("up")
@click.option("--foreground", is_flag=True, help="Stay attached to the services, and stop them on Ctrl-C.")
@click.option(
    "--restart", is_flag=True, help="Restart the services with this shell's credentials and version of perdure."
)
@click.option(
    "--install", "as_service", is_flag=True, help="Have systemd or launchd start the services after a reboot."
)
@task_queue_option
async def up(foreground: bool, restart: bool, as_service: bool, task_queue: str | None, as_json: bool) -> None:
    """Start the local Temporal server and worker.

    Every open run continues from where it was.
    """
    from perdure.client import workers
    from perdure.client.backend import Backend
    from perdure.local import install, services
    from perdure.settings.home import Home
    from perdure.store import tickets

    home = Home.open()
    queue = _use_task_queue(task_queue)
    backend = Backend(home, tell)
    if backend.existing is None:
        workers.check_local_queue(queue)
    await backend.store.write(tickets.serve_folder, os.getcwd())
    if as_service:
        install.check_installable(home, backend.config)
        path, advice = install.install(home)
        tell("\n".join(filter(None, [f"Installed {path}", advice])))
    if restart or as_service:
        await services.shut_down(home)
    if as_service:
        install.start(home)
        await services.await_up(home)
    elif foreground:
        from perdure.local.supervisor import supervise

        return await supervise(home, implicit=False)
    running = await services.ensure_up(home, implicit=False)
    try:
        running = await workers.up_to_date_worker(backend, needs_key=not as_service)
    except Refused as error:  # the services are up regardless
        tell(str(error))
    if running.is_implicit or (running.own_queue and running.task_queue != queue):
        await services.hand_over(home, {"stay": True, "task_queue": queue})
    return _show_services(services.running_services(home) or running, as_json)


def _use_task_queue(given: str | None) -> str:
    """Returns the queue to serve. A flag goes into the environment, from which the services take their settings."""
    from perdure.settings.config import check_task_queue, load_config
    from perdure.settings.home import Home

    if given is not None:
        check_task_queue("--task-queue", given)
        os.environ["PERDURE_TASK_QUEUE"] = given
    return load_config(Home.open()).task_queue


def _show_services(running: "Services", as_json: bool) -> None:
    pids = dict.fromkeys(("supervisor", "server", "worker")) | {
        name: each.pid for name, each in running.processes.items()
    }
    if as_json:
        where = {"address": running.address, "namespace": running.namespace, "task_queue": running.task_queue}
        show_json({**where, "ui_url": running.ui_url, "pids": pids})
    else:
        show(
            f"Up: Temporal at {running.address}, task queue {running.task_queue}"
            + (f", UI at {running.ui_url}" if running.ui_url else "")
        )


@command("down")
async def down(as_json: bool) -> None:
    """Stop the local Temporal server and worker.

    Open runs stay open, and continue when the services next start.
    """
    from perdure.local.services import shut_down
    from perdure.settings.home import Home

    was_up = await shut_down(Home.open())
    if as_json:
        show_json({"was_up": was_up})
    else:
        show("The local services are down. To continue any open runs: perdure up" if was_up else "Nothing was running.")


@command("worker")
@task_queue_option
@grant_options(for_worker=True)
@click.option(
    "--workspace",
    "workspaces",
    metavar="DIR",
    multiple=True,
    help="Serve only this folder and those below it. With neither this flag nor --repo, any folder is served.",
)
@click.option("--repo", "repos", metavar="URL", multiple=True, help="Serve only repositories at or below this URL.")
@click.option(
    "--notify",
    metavar="URL",
    multiple=True,
    help="Send webhooks only to URLs at or below this one.  [default: any URL]",
)
@click.option(
    "--max-cost", type=click.FloatRange(0), metavar="USD", help="Let no run cost more than this many dollars."
)
@click.option(
    "--max-calls", type=click.IntRange(1), metavar="N", help="Run at most this many calls at once, over all runs."
)
@click.option("--metrics", metavar="IP:PORT", help="Serve Prometheus metrics on this address, at /metrics.")
@click.option("--traces", is_flag=True, help="Export OpenTelemetry traces, as configured by the OTEL_* variables.")
@click.option("--health", metavar="IP:PORT", help="Serve a health check on this address, at /health.")
def worker(
    as_json: bool, metrics: str | None, traces: bool, health: str | None, max_calls: int | None, **limits: Any
) -> None:
    """Run a worker for an existing Temporal server.

    Its flags set the worker limits, which are the most that any run may ask for.
    """
    import uvloop

    from perdure.common.logs import configure_logs
    from perdure.planning.grant_limits import GrantLimits
    from perdure.settings.codec import converter_for
    from perdure.settings.home import Home
    from perdure.settings.large_payloads import data_converter
    from perdure.settings.temporal import configured_temporal, connect
    from perdure.worker.admission.policy import WorkerPolicy
    from perdure.worker.context import WorkerContext
    from perdure.worker.serve import serve
    from perdure.worker.telemetry.setup import metrics_runtime, tracing

    if (temporal := configured_temporal()) is None:
        raise Refused("No Temporal is configured. Set TEMPORAL_ADDRESS, or use the local services: perdure up")
    queue = _use_task_queue(limits.pop("task_queue"))
    configure_logs(as_json=as_json)

    async def work() -> None:
        context = WorkerContext(Home.open())
        client = await connect(
            temporal,
            data_converter=data_converter(context.store, await converter_for(context.config.payload_codec)),
            runtime=metrics_runtime(metrics) if metrics else None,
            interceptors=[tracing()] if traces else [],
        )
        await serve(
            client,
            context,
            WorkerPolicy(GrantLimits.of(given_flags(limits)), max_calls=max_calls, task_queue=queue),
            health=health,
        )

    uvloop.run(work())
