"""Runs a Temporal worker for perdure, tuned for it, until told to stop."""

import asyncio
import gc
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import structlog
from temporalio.client import Client
from temporalio.worker import Worker

from perdure.script.vm import THREAD_STACK_BYTES
from perdure.temporal import names
from perdure.temporal.guard import REPLAY_CPU_SECONDS
from perdure.temporal.workflow import PerdureRun
from perdure.worker.activities import HEARTBEAT_SECONDS, Activities
from perdure.worker.admitting import Terms
from perdure.worker.keeper import Keeper
from perdure.worker.resources import Resources
from perdure.worker.runner import ContextFreeRunner

# Attempts that have ended hold their slots for a while, so this is well above any run's concurrency.
_ACTIVITY_SLOTS = 4000
_WORKFLOW_THREADS = 32

log = structlog.get_logger()


def make_worker(
    client: Client, activities: Activities, *, cached_runs: int, drain_seconds: float, is_alone: bool
) -> Worker:
    threading.stack_size(THREAD_STACK_BYTES)  # QuickJS recurses on the stack of the workflow's thread
    worker = Worker(
        client,
        task_queue=names.TASK_QUEUE,
        workflows=[PerdureRun],
        workflow_runner=ContextFreeRunner(),
        activities=activities.all(),
        workflow_task_executor=ThreadPoolExecutor(_WORKFLOW_THREADS, "perdure-workflow"),
        graceful_shutdown_timeout=timedelta(seconds=drain_seconds),
        max_cached_workflows=cached_runs,
        max_concurrent_activities=_ACTIVITY_SLOTS,
        # Taking its own calls saves a trip to the server, but would keep a run from spreading over workers.
        disable_eager_activity_execution=not is_alone,
        max_eager_activity_reservations_per_workflow_task=200,
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
        max_heartbeat_throttle_interval=timedelta(seconds=2 * HEARTBEAT_SECONDS),
    )
    # The SDK calls 2 s without a yield a deadlock, and offers no public setting. Scripts have limits of their own.
    assert worker._workflow_worker is not None
    worker._workflow_worker._deadlock_timeout_seconds = int(3 * REPLAY_CPU_SECONDS)
    return worker


async def serve(client: Client, resources: Resources, terms: Terms) -> None:
    """Until SIGTERM or SIGINT. Its calls are then handed back at the end of their turns, or at a second signal."""
    gc.freeze()  # the libraries' objects need never be looked at again
    gc.set_threshold(20_000, 20, 20)
    keeper = Keeper(resources, client)
    cached_runs = int(os.environ.get("PERDURE_CACHED_RUNS") or 200)
    patience = resources.config.drain_seconds
    worker = make_worker(
        client,
        Activities(resources, keeper, terms),
        cached_runs=cached_runs,
        drain_seconds=patience,
        is_alone=terms.is_local,
    )
    async with asyncio.TaskGroup() as tasks:
        stop, drains = asyncio.Event(), []

        def on_signal() -> None:
            drains.append(tasks.create_task(keeper.drain(0 if stop.is_set() else patience)))
            log.info("worker.draining")
            stop.set()

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, on_signal)
        log.info("worker.started", address=client.service_client.config.target_host, task_queue=names.TASK_QUEUE)
        renewing = tasks.create_task(keeper.renew_leases())
        async with worker:
            await stop.wait()
        await asyncio.wait(drains)
        renewing.cancel()
    log.info("worker.stopped")
