"""Temporal's own floor: the chain and the fan-out, with an activity that does nothing. python benchmarks/floor.py

Each takes turns with the same workload on perdure. The server and the worker's settings are the same for both.
"""

import asyncio
import os
import statistics
import time
from datetime import timedelta

import psutil
import uvloop
from scratch import scratch_lab, with_cpu_seconds
from speed import WORKLOADS, seconds_for
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from perdure.local.state import read_services
from support.lab import PERDURE

ROUNDS = 3
SHAPES = {"chain": (200, 1), "fan-out": (1000, 32)}


@activity.defn
async def nothing():
    pass


@workflow.defn
class Floor:
    @workflow.run
    async def run(self, calls, at_once):
        left = iter(range(calls))

        async def lane():
            for _ in left:
                await workflow.execute_activity(nothing, start_to_close_timeout=timedelta(minutes=1))

        await asyncio.gather(*(lane() for _ in range(at_once)))


async def run_floor(address, shape):
    client = await Client.connect(address)
    settings = {"workflow_runner": UnsandboxedWorkflowRunner(), "build_id": "floor"}
    eager = {"max_eager_activity_reservations_per_workflow_task": 200}
    async with Worker(client, task_queue="floor", workflows=[Floor], activities=[nothing], **settings, **eager):
        began = time.monotonic()
        await client.execute_workflow(Floor.run, args=shape, id=f"floor-{began}", task_queue="floor")
        return time.monotonic() - began


def compare(lab, name):
    server, worker = (psutil.Process(lab.pid(each)) for each in ("server", "worker"))
    address, command = read_services(lab.home).address, [PERDURE, "run", "script.js", "--json"]
    rounds = [
        (
            with_cpu_seconds(lambda: uvloop.run(run_floor(address, SHAPES[name])), psutil.Process(), server),
            with_cpu_seconds(lambda: seconds_for(lab, command, *WORKLOADS[name])[0], worker, server),
        )
        for _ in range(ROUNDS)
    ]
    for who, results in zip(("nothing", "perdure"), zip(*rounds, strict=True), strict=True):
        seconds, own, theirs = map(statistics.median, zip(*results, strict=True))
        print(f"{name}, {who}: {seconds:.2f} s; CPU of the worker {own:.2f} s, and of the server {theirs:.2f} s")


if __name__ == "__main__":
    if hasattr(os, "SCHED_BATCH"):  # as perdure's worker is
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    with scratch_lab() as each:
        each.model.is_strict = False
        each.run("await agent('warm up')")
        for workload in SHAPES:
            compare(each, workload)
