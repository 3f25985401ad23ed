"""Runs a Temporal worker for perdure alone, tuned for it, until told to stop."""

import asyncio
import gc
import os
import signal
from contextlib import AsyncExitStack
from datetime import timedelta

import structlog
from temporalio.client import Client
from temporalio.worker import Worker

from perdure.common.sdk_shims import fastest_workflow_runner
from perdure.local.state import this_version
from perdure.worker.admission.policy import WorkerPolicy
from perdure.worker.context import WorkerContext
from perdure.worker.plugin import Engine

log = structlog.get_logger()


async def serve(client: Client, context: WorkerContext, policy: WorkerPolicy, *, health: str | None = None) -> None:
    """Runs a worker until SIGTERM or SIGINT. Its calls are then released as their turns end, or at a second signal."""
    gc.freeze()  # the garbage collector need never scan the libraries' objects again
    gc.set_threshold(20_000, 20, 20)
    engine, patience = Engine(context, policy), context.config.drain_seconds
    worker = Worker(
        client,
        task_queue=policy.task_queue,
        build_id=f"perdure-{this_version()}",  # the SDK's default hashes every loaded module
        plugins=[engine],
        workflow_runner=fastest_workflow_runner(client.data_converter),
        graceful_shutdown_timeout=timedelta(seconds=patience),
        max_cached_workflows=int(os.environ.get("PERDURE_CACHED_RUNS") or 200),
        # Taking its own calls saves a trip to the server, but would keep a run from spreading over workers.
        disable_eager_activity_execution=not policy.is_local,
        max_eager_activity_reservations_per_workflow_task=200,
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
    )
    is_stopping = False
    async with AsyncExitStack() as stack:
        if health:
            from perdure.common.serving import listening_at, serving
            from perdure.worker.telemetry.health import Health

            checks = Health(context.store, client, lambda: worker.is_running and not is_stopping)
            await stack.enter_async_context(serving(checks.application(), listening_at("--health", health)))
        tasks = await stack.enter_async_context(asyncio.TaskGroup())

        def on_signal() -> None:
            nonlocal is_stopping
            tasks.create_task(engine.drain(0 if is_stopping else patience))
            tasks.create_task(worker.shutdown())
            log.info("worker.draining")
            is_stopping = True

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, on_signal)
        log.info("worker.started", address=client.service_client.config.target_host, task_queue=policy.task_queue)
        await worker.run()
    log.info("worker.stopped")
