"""Lets a run's queries see what its open calls have spent, which the store knows before the workflow does."""

import asyncio
from contextlib import suppress

from temporalio.worker import Interceptor, WorkflowInboundInterceptor, WorkflowInterceptorClassInput

from perdure.model.calls import Usage
from perdure.replay.workflow.display import OPEN_USAGE, DetailsOnDemand
from perdure.store import calls
from perdure.store.database import Store

_PATIENCE_SECONDS = 1.0


class OpenUsage(Interceptor):
    def __init__(self, store: Store) -> None:
        self._store = store
        self.loop: asyncio.AbstractEventLoop | None = None
        """The worker's event loop, once it runs."""

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> type[WorkflowInboundInterceptor]:
        input.unsafe_extern_functions[OPEN_USAGE] = self._read
        return DetailsOnDemand

    def _read(self, run_key: str) -> dict[int, Usage] | None:
        """Runs on the workflow's thread. A query is not replayed, so it may depend on the store."""
        assert self.loop is not None
        reading = asyncio.run_coroutine_threadsafe(
            self._store.read(calls.usage_by_call, run_key, only_open=True), self.loop
        )
        with suppress(Exception):  # a run must answer queries while its store is down
            return reading.result(_PATIENCE_SECONDS)
        reading.cancel()
        return None
