"""The shared task queues that the local worker polls on an existing Temporal, beside its owner's own queue.

It serves one for everyone after `perdure up`. It also polls any on which its owner has work that no other worker would
finish, such as a run that an earlier release started there.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import structlog
from temporalio.client import Client
from temporalio.worker import Worker

from perdure.common.sdk_shims import set_deadlock_timeout
from perdure.local import owner
from perdure.local.state import read_services
from perdure.model.names import CODEC_MARK
from perdure.replay.workflow.guard import REPLAY_CPU_SECONDS
from perdure.settings.temporal import pollers
from perdure.store import homes
from perdure.worker.context import WorkerContext
from perdure.worker.placement import Placement

_READ_SECONDS, _ASK_SECONDS = 0.25, 10

log = structlog.get_logger()


class SharedQueues:
    def __init__(self, main: Worker, context: WorkerContext, placement: Placement) -> None:
        self._main, self._context, self._placement = main, context, placement
        self._workers: dict[str, tuple[str, Worker]] = {}
        """The identity and the worker that poll each queue."""
        self._stranded: set[str] = set()

    @asynccontextmanager
    async def polled(self) -> AsyncIterator[None]:
        async with asyncio.TaskGroup() as tasks:
            following = tasks.create_task(self._follow(tasks))
            try:
                yield
            finally:
                following.cancel()
                await asyncio.gather(*(worker.shutdown() for _, worker in self._workers.values()))

    async def _follow(self, tasks: asyncio.TaskGroup) -> None:
        client, asked = self._main.client, float("-inf")
        while True:
            if time.monotonic() - asked > _ASK_SECONDS:
                try:
                    self._stranded = await self._find_stranded()
                except Exception as error:  # the next round asks again, and the worker's runs must go on meanwhile
                    log.warning("worker.queues_unknown", cause=str(error))
                asked = time.monotonic()
            wanted = dict.fromkeys(self._stranded, client.identity + owner.FOR_OWNER)
            if (services := read_services(self._context.home)) and not services.is_private:
                wanted[services.task_queue] = client.identity + (CODEC_MARK if services.payload_codec else "")
                self._placement.pool = homes.pool_of(client.namespace, services.task_queue)
            for queue, (identity, worker) in list(self._workers.items()):
                if wanted.get(queue) != identity:
                    await worker.shutdown()
                    del self._workers[queue]
            for queue in wanted.keys() - self._workers.keys() - {self._main.task_queue}:
                self._workers[queue] = wanted[queue], (worker := self._worker_for(queue, wanted[queue]))
                tasks.create_task(worker.run())
                log.info("worker.polling", task_queue=queue, identity=wanted[queue])
            await asyncio.sleep(_READ_SECONDS)

    async def _find_stranded(self) -> set[str]:
        client, store, home = self._main.client, self._context.store, self._context.home
        with_runs = await owner.queues_of_runs(client, store, home)
        # A worker that has come since may lack the files of a run that has no home's queue.
        found = {queue for queue in self._stranded if with_runs.get(queue)}
        for queue in (with_runs.keys() | await owner.queues_of_schedules(client, store, home)) - {
            self._main.task_queue
        }:
            if not owner.other_workers(await pollers(client, queue), home):
                found.add(queue)
        return found

    def _worker_for(self, queue: str, identity: str) -> Worker:
        """Returns a copy of the main worker. They share their activities, and so their calls."""
        config: dict[str, Any] = dict(self._main.config(active_config=True))
        settings: dict[str, Any] = dict(config["client"].config(active_config=True))
        client = Client(**{**settings, "plugins": []})
        if identity.endswith(owner.FOR_OWNER):  # or Temporal would hand it each stranger's run that it sends back
            config["disable_eager_activity_execution"] = True
        worker = Worker(**{**config, "client": client, "plugins": [], "task_queue": queue, "identity": identity})
        set_deadlock_timeout(worker, int(3 * REPLAY_CPU_SECONDS))
        return worker
