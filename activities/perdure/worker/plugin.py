"""The engine as a plugin of a Temporal worker: perdure's own, or a user's."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, nullcontext
from datetime import timedelta
from functools import partial
from typing import Any, Unpack

from temporalio.client import Client
from temporalio.converter import DataConverter
from temporalio.plugin import SimplePlugin
from temporalio.worker import ReplayerConfig, Worker, WorkerConfig

from perdure.common.errors import Refused
from perdure.common.sdk_shims import set_deadlock_timeout
from perdure.common.values import AnyPath
from perdure.local.state import this_version
from perdure.model.grants import GrantOptions
from perdure.model.names import CODEC_MARK
from perdure.planning.grant_limits import GrantLimits
from perdure.replay.workflow.activity_workflow import PerdureActivity
from perdure.replay.workflow.guard import REPLAY_CPU_SECONDS
from perdure.replay.workflow.run_workflow import PerdureRun
from perdure.replay.workflow.webhook_workflow import PerdureNotification
from perdure.script.vm import THREAD_STACK_BYTES
from perdure.settings.home import Home
from perdure.settings.large_payloads import data_converter
from perdure.store import homes
from perdure.store.database import Store
from perdure.worker.activities import HEARTBEAT_SECONDS, Activities
from perdure.worker.admission.policy import WorkerPolicy
from perdure.worker.calls.leases import LeasedCalls
from perdure.worker.context import WorkerContext
from perdure.worker.placement import Placement
from perdure.worker.retention import keep_deleting
from perdure.worker.shared_queues import SharedQueues
from perdure.worker.store_access import WorkflowStore
from perdure.worker.telemetry.metrics import Metrics
from perdure.worker.telemetry.setup import run_tracing

# Attempts that have ended hold their slots for a while, so this is well above any run's concurrency.
_ACTIVITY_SLOTS = 4000
_WORKFLOW_THREADS = 32
_HEARTBEAT_INTERVAL = timedelta(seconds=8)  # Temporal Cloud bills each heartbeat
_HAND_BACK = timedelta(seconds=10)


class Engine(SimplePlugin):
    """The plugin behind both `PerdurePlugin` and perdure's own workers."""

    def __init__(self, context: WorkerContext, policy: WorkerPolicy) -> None:
        super().__init__(
            "perdure",
            version=this_version(),
            data_converter=partial(_with_store, context.store),
            workflows=[PerdureRun, PerdureNotification, PerdureActivity],
        )
        self._context, self._policy = context, policy
        self._leased_calls: list[LeasedCalls] = []

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        """Adds perdure's activities to the worker, and adjusts its settings for them."""
        config = super().configure_worker(config)
        settings: dict[str, Any] = dict(config["client"].config(active_config=True))
        converter = _with_store(self._context.store, settings["data_converter"])
        changed: dict[str, Any] = settings | {"data_converter": converter}
        if tracing := run_tracing([*settings["interceptors"], *config["interceptors"]]):
            changed["interceptors"] = [tracing, *settings["interceptors"]]  # the client's come before the worker's
        if changed != settings:
            config["client"] = Client(**{**changed, "plugins": []})
        if converter.payload_codec and not self._policy.is_local:
            config["identity"] = (config["identity"] or config["client"].identity) + CODEC_MARK
        elif not converter.payload_codec and (setting := self._context.config.payload_codec):
            # The plugin cannot add it, because it would apply to the worker's other workflows too.
            message = f"payload_codec is {setting}, but the worker's Temporal client has no codec. Give it that one."
            raise Refused(message, code="invalid_config")
        self._context.note_temporal(config["client"].service_client.config.target_host)
        leased_calls = LeasedCalls(
            self._context, config["client"], self._policy.max_calls, Metrics.of(config["client"])
        )
        queue, is_alone = self._context.home.own_queue(config["task_queue"]), self._policy.local_home is not None
        activities = Activities(
            self._context, leased_calls, self._policy, Placement(self._context, queue, is_alone=is_alone)
        )
        if not self._policy.is_local:
            activities.placement.pool = homes.pool_of(config["client"].namespace, config["task_queue"])
        config["activities"] = [*config["activities"], *activities.all()]
        config["interceptors"] = [*config["interceptors"], WorkflowStore(self._context.store)]

        # QuickJS recurses on the stack of the workflow's thread.
        threading.stack_size(max(threading.stack_size(), THREAD_STACK_BYTES))
        if config["workflow_task_executor"] is None:
            config["workflow_task_executor"] = ThreadPoolExecutor(_WORKFLOW_THREADS, "perdure-workflow")
        # With an executor, the slots are what keeps the user's own activities from queueing in it.
        if not (config["tuner"] or config["max_concurrent_activities"] or config["activity_executor"]):
            config["max_concurrent_activities"] = _ACTIVITY_SLOTS
        if is_alone:  # only a heartbeat tells an attempt that it has ended, and the local server bills none
            config["max_heartbeat_throttle_interval"] = timedelta(seconds=2 * HEARTBEAT_SECONDS)
        if patience := config["plugin_shutdown_timeout"]:
            drain = timedelta(seconds=self._context.config.drain_seconds) + _HAND_BACK
            config["plugin_shutdown_timeout"] = max(patience, drain)
        return config

    def configure_replayer(self, config: ReplayerConfig) -> ReplayerConfig:
        config = super().configure_replayer(config)
        config["interceptors"] = [*config["interceptors"], WorkflowStore(self._context.store)]
        return config

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        """Runs the worker and renews its leases, then drains its calls when it stops."""
        set_deadlock_timeout(worker, int(3 * REPLAY_CPU_SECONDS))  # scripts have CPU limits of their own
        activities = _activities_of(worker)
        self._leased_calls.append(leased_calls := activities.leased_calls)
        renewing = asyncio.create_task(_stay_alive(activities, self._context.store))
        renewing.add_done_callback(lambda task: task.cancelled() or asyncio.ensure_future(worker.shutdown()))
        deleting = asyncio.create_task(
            keep_deleting(self._context, worker.client, is_local=self._policy.local_home is not None)
        )
        try:
            shares = self._policy.is_local and not activities.placement.is_alone
            shared = SharedQueues(worker, self._context, activities.placement).polled() if shares else nullcontext()
            async with _home_worker(worker, activities), shared:
                await next(worker)
        finally:
            deleting.cancel()
            try:
                await leased_calls.drain(self._context.config.drain_seconds)
            finally:
                self._leased_calls.remove(leased_calls)
                if not renewing.cancel():
                    renewing.result()
                if not self._leased_calls:
                    await self._context.disconnect()

    async def drain(self, seconds: float) -> None:
        """Gives running calls up to `seconds` to finish their turns, and then releases them to other workers."""
        await asyncio.gather(*(leased_calls.drain(seconds) for leased_calls in self._leased_calls))


class PerdurePlugin(Engine):
    """Adds perdure's workflows and activities to a Temporal worker. Pass it to the worker or to its client.

    The options limit what runs may ask for, as the flags of `perdure worker` do.
    """

    def __init__(
        self,
        *,
        workspaces: Iterable[AnyPath] | None = None,
        repos: Iterable[AnyPath] | None = None,
        notify: Iterable[str] | None = None,
        max_cost: float | None = None,
        max_calls: int | None = None,
        home: AnyPath | None = None,
        **grants: Unpack[GrantOptions],
    ) -> None:
        limits = GrantLimits.of(
            {"workspaces": workspaces, "repos": repos, "notify": notify, "max_cost": max_cost, **grants}
        )
        super().__init__(WorkerContext(Home.open(home)), WorkerPolicy(limits, max_calls=max_calls))


def _activities_of(worker: Worker) -> Activities:
    """Returns the worker's own activities. Each has its own, because a client's plugins are shared by all its workers."""
    owners = (getattr(each, "__self__", None) for each in worker.config(active_config=True)["activities"])
    return next(owner for owner in owners if isinstance(owner, Activities))


async def _stay_alive(activities: Activities, store: Store) -> None:
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(activities.placement.keep_announcing())
        tasks.create_task(activities.leased_calls.metrics.keep_counting_runs(store))
        tasks.create_task(activities.leased_calls.release_memory_when_idle())
        await activities.leased_calls.renew_leases()


def _home_worker(worker: Worker, activities: Activities) -> AbstractAsyncContextManager[object]:
    """Returns a second worker, for the task queue on which runs send their file work to this home."""
    config, placement = worker.config(active_config=True), activities.placement
    if placement.is_alone or placement.queue == worker.task_queue:
        return nullcontext()
    settings: dict[str, Any] = dict(config["client"].config(active_config=True))
    return Worker(
        Client(**{**settings, "plugins": []}),
        task_queue=placement.queue,
        activities=activities.all(),
        identity=config["identity"],
        build_id=f"perdure-{this_version()}",
        interceptors=config["interceptors"],
        graceful_shutdown_timeout=config["graceful_shutdown_timeout"],
        max_concurrent_activities=_ACTIVITY_SLOTS,
        max_heartbeat_throttle_interval=_HEARTBEAT_INTERVAL,
    )


def _with_store(store: Store, theirs: DataConverter | None) -> DataConverter:
    return data_converter(store, theirs or DataConverter.default)
