"""A plain Temporal worker, in a process of its own, that knows nothing of perdure. It logs each attempt."""

import asyncio
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from temporalio import activity
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker


class TheirWorker:
    def __init__(self, lab):
        self.lab, self.address, self.folder = lab, lab.json("up")["address"], lab.workspace.path
        self.start()

    def start(self):
        self.process = subprocess.Popen(
            [sys.executable, "-P", __file__, self.address], cwd=self.folder, env=self.lab.env
        )

    def close(self):
        self.process.kill()
        self.process.wait()

    def attempts(self, name):
        lines = log.read_text().splitlines() if (log := self.folder / "attempts").exists() else []
        return [attempt for attempt in map(json.loads, lines) if attempt["name"] == name]


def note(name, **facts):
    with Path("attempts").open("a") as log:
        log.write(json.dumps({"name": name, **facts}) + "\n")


@activity.defn(dynamic=True)
async def anything(arguments: Sequence[RawValue]) -> object:
    info, values = activity.info(), [json.loads(each.payload.data) for each in arguments]
    metadata = [sorted(each.payload.metadata) for each in arguments]
    note(info.activity_type, attempt=info.attempt, values=values, metadata=metadata, id=info.workflow_id)
    match info.activity_type:
        case "decline":
            raise ApplicationError("no funds", type="CardDeclined")
        case "raw":
            return RawValue(Payload(metadata={"encoding": values[0][0].encode()}, data=values[0][1].encode()))
        case "deaf" | "beating":  # until the file that its input names exists
            try:
                while not Path(values[0]).exists():
                    if info.activity_type == "beating":
                        activity.heartbeat()
                    await asyncio.sleep(0.05)
            except asyncio.CancelledError:
                note("cancelled")
                raise
    return values[0] if values else None


async def serve(address):
    await Worker(await Client.connect(address), task_queue="theirs", activities=[anything]).run()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
