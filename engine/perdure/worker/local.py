"""The worker that the supervisor starts. Handovers arrive on its standard input."""

import asyncio
import json
import sys

from temporalio.envconfig import ClientConnectConfig

from perdure.common.errors import Unreachable
from perdure.common.logs import configure_logs
from perdure.common.pipes import lines_of
from perdure.local.home import Home
from perdure.local.large_payloads import data_converter
from perdure.local.server import configured_temporal, connect
from perdure.local.state import read_services
from perdure.worker.admitting import Terms
from perdure.worker.ceiling import Ceiling
from perdure.worker.recovery import take_over_from_predecessor
from perdure.worker.resources import Resources
from perdure.worker.serving import serve


async def _take_handovers(resources: Resources) -> None:
    async for line in lines_of(sys.stdin.fileno()):
        message = json.loads(line)
        if "credentials" in message:
            resources.take_credentials(message["credentials"])
        if "env" in message:
            resources.handovers.take(message["run_id"], message["env"])


async def work() -> None:
    configure_logs()
    resources = Resources(Home.open())
    handovers = asyncio.create_task(_take_handovers(resources))
    services = read_services(resources.home)
    assert services is not None, "the supervisor writes this before it starts a worker"
    temporal = configured_temporal() or ClientConnectConfig(target_host=services.address)
    while True:
        try:
            client = await connect(
                temporal, data_converter=data_converter(resources.store), identity=resources.home.worker_identity
            )
            break
        except Unreachable:
            await asyncio.sleep(0.05)
    await take_over_from_predecessor(client, resources.store)
    await serve(client, resources, Terms(Ceiling(), is_local=True, ui_url=services.ui_url))
    handovers.cancel()
