"""Speeds up recovery. A local worker knows that its predecessor is dead, so it need not wait for timeouts."""

from contextlib import suppress
from datetime import timedelta

from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import AsyncActivityCancelledError, Client
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from perdure.local.owner import FOR_OWNER, private_queue
from perdure.settings.home import Home
from perdure.store import calls, runs
from perdure.store.database import Store

_RPC_TIMEOUT = timedelta(seconds=2)


async def take_over_from_predecessor(client: Client, store: Store, home: Home) -> None:
    """Frees the previous worker's leases and fails its activity attempts.

    Call it before the worker polls. Whatever fails here is left to the lease and heartbeat timeouts.
    """
    await store.write(calls.free_leases, client.identity)
    for row in await store.read(runs.unended, client.namespace):
        if (await store.read(runs.plan_of, row.key)).home_queue not in (None, private_queue(home)):
            continue
        with suppress(RPCError, AsyncActivityCancelledError):
            described = await client.get_workflow_handle(row.run_id).describe(rpc_timeout=_RPC_TIMEOUT)
            for pending in described.raw_description.pending_activities:
                is_started = pending.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
                if is_started and pending.last_worker_identity in (client.identity, client.identity + FOR_OWNER, ""):
                    attempt = client.get_async_activity_handle(
                        workflow_id=row.run_id, run_id=described.run_id, activity_id=pending.activity_id
                    )
                    await attempt.fail(ApplicationError("Its worker died."), rpc_timeout=_RPC_TIMEOUT)
