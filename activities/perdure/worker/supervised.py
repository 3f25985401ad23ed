"""The worker that the supervisor starts. Handovers arrive on its standard input."""

import asyncio
import json
import sys

from temporalio.envconfig import ClientConnectConfig

from perdure.common.errors import Unreachable
from perdure.common.logs import configure_logs
from perdure.common.pipes import lines_of
from perdure.local.state import read_services
from perdure.planning.grant_limits import GrantLimits
from perdure.settings.codec import converter_for
from perdure.settings.home import Home
from perdure.settings.large_payloads import data_converter
from perdure.settings.temporal import configured_temporal, connect
from perdure.worker.admission.policy import WorkerPolicy
from perdure.worker.context import WorkerContext
from perdure.worker.recovery import take_over_from_predecessor
from perdure.worker.serve import serve
from perdure.worker.variable_expiry import VariableExpiry


async def _take_handovers(worker: WorkerContext) -> None:
    async for line in lines_of(sys.stdin.fileno()):
        message = json.loads(line)
        if "credentials" in message:
            worker.take_credentials(message["credentials"])
        worker.variables.apply(message)


async def work() -> None:
    configure_logs()
    worker = WorkerContext(Home.open())
    handovers = asyncio.create_task(_take_handovers(worker))
    services = read_services(worker.home)
    assert services is not None, "the supervisor writes this before it starts a worker"
    temporal = configured_temporal() or ClientConnectConfig(target_host=services.address)
    converter = data_converter(worker.store, await converter_for(worker.config.payload_codec))
    while True:
        try:
            client = await connect(temporal, data_converter=converter, identity=worker.home.worker_identity)
            break
        except Unreachable:
            await asyncio.sleep(0.05)
    await take_over_from_predecessor(client, worker.store, worker.home)
    expiry = asyncio.create_task(VariableExpiry(worker, client).run())
    local_home = worker.home.full_name if services.ports else None
    # A supervisor of an earlier release records no queue of its own, and its clients use the shared one.
    queue = services.own_queue or services.task_queue
    await serve(
        client,
        worker,
        WorkerPolicy(GrantLimits(), is_local=True, ui_url=services.ui_url, local_home=local_home, task_queue=queue),
    )
    expiry.cancel()
    handovers.cancel()
