"""A run that is on the same Temporal and in another store. Only what any Temporal client sees can be seen."""

import asyncio
from collections.abc import AsyncGenerator

from temporalio.client import WorkflowExecutionStatus, WorkflowFailureError
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from perdure.client.backend import RPC_TIMEOUT, Backend
from perdure.client.reader import Update
from perdure.common.errors import Refused
from perdure.common.values import from_plain
from perdure.run.summary import Summary
from perdure.temporal import names

_POLL_SECONDS = 1.0


class ForeignReader:
    def __init__(self, backend: Backend, run_id: str) -> None:
        self._backend, self._run_id = backend, run_id

    async def exists(self) -> bool:
        async with self._backend.temporal() as client:
            try:
                described = await client.get_workflow_handle(self._run_id).describe(rpc_timeout=RPC_TIMEOUT)
            except RPCError as error:
                if error.status == RPCStatusCode.NOT_FOUND:
                    return False
                raise
            return described.workflow_type == names.WORKFLOW

    async def check(self, *, settle: bool = False) -> Summary:
        async with self._backend.temporal() as client:
            handle = client.get_workflow_handle(self._run_id)
            if (await handle.describe(rpc_timeout=RPC_TIMEOUT)).status == WorkflowExecutionStatus.RUNNING:
                return from_plain(await handle.query("status", rpc_timeout=RPC_TIMEOUT), Summary)
            try:
                return from_plain(await handle.result(), Summary)
            except WorkflowFailureError as error:
                if not isinstance(error.cause, ApplicationError):
                    return Summary(self._run_id, status="stopped", reason=str(error.cause))
                if error.cause.type != names.RUN_FAILED:
                    raise Refused(error.cause.message) from None
                return from_plain(error.cause.details[0], Summary)

    async def follow(self, *, from_start: bool) -> AsyncGenerator[Update, None]:
        while True:
            yield Update([], summary := await self.check(), {})
            if summary.has_ended:
                return
            await asyncio.sleep(_POLL_SECONDS)
