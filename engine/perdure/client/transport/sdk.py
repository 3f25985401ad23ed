"""The client's operations that use Temporal's SDK. It is slow to import, so only `Backend` imports this, lazily."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import cache
from typing import get_args

from temporalio.client import Client, WorkflowFailureError, WorkflowQueryFailedError, WorkflowUpdateFailedError
from temporalio.common import WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.converter import DataConverter, WorkflowSerializationContext
from temporalio.envconfig import ClientConnectConfig
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode

from perdure.client.transport.endpoint import Endpoint
from perdure.client.transport.start import WorkflowStart
from perdure.common.errors import ErrorCode, Refused, Unreachable
from perdure.common.values import Json, from_plain
from perdure.model import names
from perdure.model.summary import Summary
from perdure.replay.workflow.payloads import pack
from perdure.settings.codec import Undecodable, converter_for, explaining
from perdure.settings.config import CODEC_REMEDY
from perdure.settings.describe import WorkflowDescription
from perdure.settings.large_payloads import data_converter
from perdure.settings.temporal import QUICK_TIMEOUT, connect, describe_workflow, namespace_id, pollers
from perdure.store.database import Store

_RPC_TIMEOUT = timedelta(seconds=30)
_RESTART_SECONDS = 20


class SdkTransport:
    """Talks to Temporal through its SDK. Every method can raise Unreachable."""

    def __init__(self, endpoint: Endpoint, store: Store, codec: str | None = None) -> None:
        self._endpoint, self._store, self._codec = endpoint, store, codec
        self._connections: dict[str, Client] = {}

    @asynccontextmanager
    async def client(self, *, if_found: bool = False) -> AsyncIterator[Client]:
        """Yields a connected SDK client. It starts no server, but waits for a local one that is being restarted."""
        deadline = time.monotonic() + (0 if self._endpoint.existing else _RESTART_SECONDS)
        while True:
            try:
                client = await self._connection()
                break
            except Unreachable:
                if self._endpoint.is_down or time.monotonic() >= deadline:
                    raise
                await asyncio.sleep(0.1)
        try:
            yield client
        except RPCError as error:
            if not (if_found and error.status == RPCStatusCode.NOT_FOUND):
                address = client.service_client.config.target_host
                remedy = self._endpoint.local_trouble or "See: perdure doctor"
                raise Unreachable(f"Temporal at {address} failed: {error.message}\n{remedy}") from None

    async def start(self, start: WorkflowStart, *, is_large: bool) -> None:
        await self.check_codec_for(start.task_queue)
        async with self.client() as client:
            with suppress(WorkflowAlreadyStartedError):
                await client.start_workflow(
                    names.WORKFLOW,
                    pack(start.request) if is_large else start.request,
                    id=start.run_id,
                    task_queue=start.task_queue,
                    task_timeout=start.task_timeout,
                    id_reuse_policy=WorkflowIDReusePolicy[start.id_reuse_policy],
                    id_conflict_policy=WorkflowIDConflictPolicy[start.id_conflict_policy],
                    static_summary=start.summary,
                    static_details=start.details,
                    rpc_timeout=_RPC_TIMEOUT,
                )

    async def describe(self, run_id: str) -> WorkflowDescription | None:
        async with self.client() as client:
            return await describe_workflow(client, run_id)

    async def namespace_id(self) -> str | None:
        async with self.client() as client:
            return await namespace_id(client)

    async def open_summary(self, run_id: str) -> Summary:
        async with self.client() as client:
            return from_plain(
                await client.get_workflow_handle(run_id).query("status", rpc_timeout=_RPC_TIMEOUT), Summary
            )

    async def has_begun(self, run_id: str) -> bool:
        async with self.client() as client:
            try:
                with suppress(RPCError, WorkflowQueryFailedError):
                    status = await client.get_workflow_handle(run_id).query("status", rpc_timeout=QUICK_TIMEOUT)
                    return bool(status["name"])
            except Undecodable as error:  # no worker was polling when it was sent
                raise Undecodable(f"{run_id} has been started, without its workers' codec. {error}") from None
        return False

    async def last_summary(self, run_id: str) -> Summary:
        """Returns the summary of a closed workflow. Raises Refused if its run never began."""
        async with self.client() as client:
            try:
                return from_plain(await client.get_workflow_handle(run_id).result(), Summary)
            except WorkflowFailureError as error:
                if not isinstance(error.cause, ApplicationError):
                    return Summary(run_id, status="stopped", reason=str(error.cause))
                if error.cause.type != names.RUN_FAILED:
                    raise _refusal(error.cause) from None
                return from_plain(error.cause.details[0], Summary)

    async def signal(self, run_id: str, name: str, details: Json) -> None:
        async with self.client(if_found=True) as client:
            await _check_codec_of(client, run_id)
            await client.get_workflow_handle(run_id).signal(name, details, rpc_timeout=_RPC_TIMEOUT)

    async def answer(self, run_id: str, value: Json, question: int | None) -> int:
        """Sends the answer, and returns the id of the question that took it."""
        async with self.client(if_found=True) as client:
            await _check_codec_of(client, run_id)
            try:
                details = {"value": value, "question": question}
                return int(await client.get_workflow_handle(run_id).execute_update("answer", details))
            except WorkflowUpdateFailedError as error:
                if not (isinstance(error.cause, ApplicationError) and error.cause.type == names.REFUSED):
                    raise Refused(f"{run_id} ended before it took the answer.", code="already_ended") from None
                raise _refusal(error.cause) from None
        raise Refused(f"{run_id} ended before it took the answer.", code="already_ended")

    async def cancel(self, run_id: str) -> None:
        async with self.client(if_found=True) as client:
            await client.get_workflow_handle(run_id).cancel(rpc_timeout=_RPC_TIMEOUT)

    async def terminate(self, run_id: str, reason: str) -> None:
        async with self.client(if_found=True) as client:
            await client.get_workflow_handle(run_id).terminate(reason=reason)

    async def workers(self, task_queue: str = names.TASK_QUEUE) -> list[str]:
        """Returns the identities of the workers that have polled recently."""
        return [identity.removesuffix(names.CODEC_MARK) for identity in await self._pollers(task_queue)]

    async def check_codec_for(self, task_queue: str) -> None:
        """Raises Refused if a request would be written in the clear for workers that have a codec."""
        if self._codec or self._endpoint.existing is None:
            return
        if (theirs := self._endpoint.given.temporal) and theirs.data_converter.payload_codec:
            return
        if any(identity.endswith(names.CODEC_MARK) for identity in await self._pollers(task_queue)):
            message = f"The workers of the task queue {task_queue} have a payload codec, and this client has none."
            raise Refused(f"{message} {CODEC_REMEDY}", code="invalid_config")

    async def _pollers(self, task_queue: str) -> list[str]:
        async with self.client() as client:
            return await pollers(client, task_queue)

    async def _connection(self) -> Client:
        endpoint = self._endpoint
        config = endpoint.existing or ClientConnectConfig(target_host=endpoint.local_services().address)
        if (address := config["target_host"]) not in self._connections:
            theirs = endpoint.given.temporal
            self._connections[address] = await (self._beside(theirs) if theirs else self._connect(config))
        return self._connections[address]

    async def _connect(self, config: ClientConnectConfig) -> Client:
        return await connect(
            config, data_converter=await self._converter(DataConverter.default), runtime=_quiet_runtime()
        )

    async def _beside(self, theirs: Client) -> Client:
        """Returns a second client on their connection. Their plugins have already had their effect on its settings."""
        settings = theirs.config(active_config=True)
        settings["plugins"], settings["data_converter"] = [], await self._converter(theirs.data_converter)
        return Client(**settings)

    async def _converter(self, theirs: DataConverter) -> DataConverter:
        return explaining(data_converter(self._store, await converter_for(self._codec, theirs)))


async def _check_codec_of(client: Client, run_id: str) -> None:
    """Raises Undecodable if the run's input is. Its workers could not read what this client sent, but others might."""
    async for event in client.get_workflow_handle(run_id).fetch_history_events(page_size=1, rpc_timeout=_RPC_TIMEOUT):
        if codec := client.data_converter.with_context(
            WorkflowSerializationContext(namespace=client.namespace, workflow_id=run_id)
        ).payload_codec:
            payloads = event.workflow_execution_started_event_attributes.input.payloads
            # A reference to the store is never encoded, so a run with a large input is known by its title.
            await codec.decode(
                [each for each in (*payloads, event.user_metadata.summary) if each.data and not each.external_payloads]
            )
        return


def _refusal(error: ApplicationError) -> Refused:
    """A worker's refusal has its code as the type of its cause, unless the worker's release has no codes."""
    code = error.cause.type if isinstance(error.cause, ApplicationError) else None
    return Refused(error.message, code=next((each for each in get_args(ErrorCode) if each == code), None))


@cache
def _quiet_runtime() -> Runtime:
    """Returns a runtime that does not log. The default one logs retries to standard output, where the result goes."""
    return Runtime(telemetry=TelemetryConfig(logging=None))
