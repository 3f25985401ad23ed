"""Every use of the Temporal SDK that goes beyond its documented interface. Check these when the SDK is upgraded.

None of them ties perdure to one version of the SDK. If one stops working, perdure says so or only runs more slowly.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import temporalio
from temporalio.api.common.v1 import Payload
from temporalio.api.sdk.v1 import WorkflowMetadata
from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion
from temporalio.common import RawValue
from temporalio.converter import DataConverter, PayloadConverter, StorageDriverStoreContext, StorageDriverWorkflowInfo
from temporalio.worker import Worker, WorkflowInstance, WorkflowInstanceDetails
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner
from temporalio.workflow import Info

from perdure.common.errors import Refused

F = TypeVar("F", bound=Callable[..., Any])

_CONTEXT_FREE_TESTED_ON = "1.38."
METADATA_QUERY = "__temporal_workflow_metadata"


def set_deadlock_timeout(worker: Worker, seconds: int) -> None:
    """Sets how long workflow code may run without yielding.

    The SDK reports a deadlock after 2 s and has no public setting for it, but valid scripts can take longer.
    """
    workflow_worker: Any = getattr(worker, "_workflow_worker", None)
    if not hasattr(workflow_worker, "_deadlock_timeout_seconds"):
        raise Refused(
            f"perdure cannot set the deadlock timeout of temporalio {temporalio.__version__}. "
            "Upgrade perdure, or install the version of temporalio that its constraints.txt names."
        )
    workflow_worker._deadlock_timeout_seconds = seconds


def set_workflow_header(info: Info, name: str, value: Payload) -> None:
    """Changes a header that the workflow began with. The SDK's `TracingInterceptor` finds its parent only there."""
    if isinstance(info.headers, dict):
        info.headers[name] = value


def with_current_details(result: RawValue | WorkflowMetadata, details: str) -> RawValue:
    """Changes the SDK's reply to METADATA_QUERY. The SDK takes a workflow's details only before it is asked for them."""
    converter = PayloadConverter.default
    metadata = converter.from_payload(converter.to_payload(result), WorkflowMetadata)
    metadata.current_details = details
    return RawValue(converter.to_payload(metadata))


def with_raw_lone_input(run: F) -> F:
    """Makes the SDK pass a single input to a variadic `run(self, request: RawValue, *more)` without decoding it.

    The SDK ignores the annotations of a variadic method, and retries forever when it cannot decode an input.
    """
    run.__signature__ = inspect.signature(lambda self, request: None)  # type: ignore[attr-defined]
    return run


def fastest_workflow_runner(converter: DataConverter) -> SandboxedWorkflowRunner:
    """Returns the runner for a worker that serves perdure alone. The plugin never changes a user's runner."""
    is_tested = temporalio.__version__.startswith(_CONTEXT_FREE_TESTED_ON)
    return _ContextFreeRunner() if is_tested and not converter.payload_codec else SandboxedWorkflowRunner()


class _ContextFreeRunner(SandboxedWorkflowRunner):
    """A workflow runner that skips the serialization contexts, which only a user's codec may read.

    To build them, the SDK would enter the sandbox twice for each payload.
    """

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        return _ContextFree(super().create_instance(det))


class _ContextFree(WorkflowInstance):
    def __init__(self, sandboxed: WorkflowInstance) -> None:
        self._sandboxed = sandboxed

    def activate(self, act: WorkflowActivation) -> WorkflowActivationCompletion:
        return self._sandboxed.activate(act)

    def get_info(self) -> Info:
        return self._sandboxed.get_info()

    def get_thread_id(self) -> int | None:
        return self._sandboxed.get_thread_id()

    def get_serialization_context(self, command_info: object) -> None:
        return None

    def get_external_store_context(self, command_info: object) -> StorageDriverStoreContext:
        info = self.get_info()
        target = StorageDriverWorkflowInfo(namespace=info.namespace, id=info.workflow_id)
        return StorageDriverStoreContext(target=target, namespace=info.namespace)
