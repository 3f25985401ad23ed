"""Gives workflows their access to the store."""

from contextlib import suppress
from functools import partial

from temporalio.worker import Interceptor, WorkflowInboundInterceptor, WorkflowInterceptorClassInput

from perdure.model.calls import Usage
from perdure.replay.workflow.display import DetailsOnDemand
from perdure.replay.workflow.store_access import EXTERN_NAME
from perdure.store import blobs, calls
from perdure.store.database import Store

_QUERY_SECONDS, _BLOB_SECONDS = 1.0, 60.0


class WorkflowStore(Interceptor):
    """An interceptor, because only one can add an extern function."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> type[WorkflowInboundInterceptor]:
        input.unsafe_extern_functions[EXTERN_NAME] = lambda: self
        return DetailsOnDemand

    def blob(self, digest: str) -> bytes:
        return self._store.wait_for(partial(blobs.get, digest=digest), writes=False, seconds=_BLOB_SECONDS)

    def keep(self, data: bytes, run_key: str) -> None:
        self._store.wait_for(partial(blobs.put, data=data, owner=run_key), writes=True, seconds=_BLOB_SECONDS)

    def open_usage(self, run_key: str) -> dict[int, Usage] | None:
        query = partial(calls.usage_by_call, run_key=run_key, only_open=True)
        with suppress(Exception):  # a run must answer queries while its store is down
            return self._store.wait_for(query, writes=False, seconds=_QUERY_SECONDS)
        return None
