"""Makes the local worker and its supervisor forget a caller's variables once nothing needs them."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

import structlog
from temporalio.client import Client
from temporalio.service import RPCError

from perdure.local.caller_variables import SCHEDULE_PREFIX, Held
from perdure.local.services import tell_supervisor
from perdure.local.state import read_services, this_version
from perdure.model import names
from perdure.settings.config import NOTIFY_SECRET
from perdure.settings.temporal import QUICK_TIMEOUT, describe_workflow, is_open
from perdure.store import runs, tickets
from perdure.store.connection import Connection
from perdure.worker.context import WorkerContext

_INTERVAL_SECONDS = 2
GRACE_SECONDS = 150
"""Time for a run to be started after its variables arrive, and for its last webhook to be started after it ends."""

log = structlog.get_logger()


class VariableExpiry:
    """It polls, because a worker is not told of a run that is terminated or never starts, or of a removed schedule."""

    def __init__(self, worker: WorkerContext, client: Client) -> None:
        self._worker, self._client = worker, client
        self._unused_since: dict[str, float] = {}

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_INTERVAL_SECONDS)
            with suppress(RPCError, OSError):  # the next round tries again
                await self.sweep()

    async def sweep(self) -> None:
        for holder, held in list(self._worker.variables.by_holder.items()):
            if await self._is_in_use(holder, held):
                self._unused_since.pop(holder, None)
                continue
            now = time.monotonic()
            unused = now - self._unused_since.setdefault(holder, now)
            # Webhooks outlive their run, and every attempt is signed.
            if NOTIFY_SECRET not in held.values or not (unused < GRACE_SECONDS or await self._has_open_webhooks()):
                await self._forget(holder, held, keep=())
                del self._unused_since[holder]
            elif len(held.values) > 1:
                await self._forget(holder, held, keep=[NOTIFY_SECRET])

    async def _is_in_use(self, holder: str, held: Held) -> bool:
        store, is_new = self._worker.store, time.monotonic() - held.since < GRACE_SECONDS
        if holder.startswith(SCHEDULE_PREFIX):
            return is_new or await store.read(
                _schedule_is_in_use, holder.removeprefix(SCHEDULE_PREFIX), self._client.namespace
            )
        if row := await store.read(runs.by_id, holder, self._client.namespace):
            return row.ended_at is None and await is_open(self._client, holder, row.key)
        described = None if is_new else await describe_workflow(self._client, holder)
        return is_new or (described is not None and described.is_open)  # its repository is still being cloned

    async def _has_open_webhooks(self) -> bool:
        query = f"WorkflowType = '{names.NOTIFICATION}' AND ExecutionStatus = 'Running'"
        return (await self._client.count_workflows(query, rpc_timeout=QUICK_TIMEOUT)).count > 0

    async def _forget(self, holder: str, held: Held, keep: Sequence[str]) -> None:
        message, home = {"forget": holder, "receipt": held.receipt, "keep": keep}, self._worker.home
        # A supervisor that is still running from before an upgrade would not understand the message.
        if (services := read_services(home)) and services.is_up and services.version == this_version():
            await tell_supervisor(home, message)
        self._worker.variables.apply(message)
        log.info("variables.forgotten", holder=holder, kept=keep)
        if row := await self._worker.store.read(runs.by_id, holder, self._client.namespace):
            await self._worker.forget(row.key)  # its MCP servers were started with the variables


def _schedule_is_in_use(connection: Connection, name: str, namespace: str) -> bool:
    open_plans = (runs.plan_of(connection, row.key) for row in runs.unended(connection, namespace))
    return name in tickets.schedule_names(connection, namespace) or any(plan.schedule == name for plan in open_plans)
