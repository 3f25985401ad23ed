"""What weeks of looking at open pull requests cost: python benchmarks/delivery.py [LOOKS]"""

import os
import signal
import statistics
import sys
import time

import psutil
from scratch import scratch_lab

from support.delivery import github_for, migrated, start
from support.lab import until
from support.scripted_migration import project

KILLS, STEPS = 5, 10


def megabytes(lab):
    return psutil.Process(lab.pid("worker")).memory_info().rss / 1e6


def seconds_to_recover(lab, hub):
    """The median time from killing the worker to the run's second look after that."""
    seconds = []
    for _ in range(KILLS):
        wanted = hub.looks + 17
        until(lambda: hub.looks >= wanted)  # noqa: B023
        os.kill(lab.pid("worker"), signal.SIGKILL)
        began, wanted = time.monotonic(), hub.looks + 2
        until(lambda: hub.looks >= wanted)  # noqa: B023
        seconds.append(time.monotonic() - began)
    return f"{statistics.median(seconds):.1f} s to recover ({min(seconds):.1f} to {max(seconds):.1f})"


def look_for_weeks(lab, looks):
    project(lab.workspace, *(f"d{n % 2}/m{n}" for n in range(50)))
    hub = github_for(lab, lab.root / "hub")
    migrated(lab)
    run_id = start(lab, hub, every=0)
    until(lambda: len(hub.pulls) == 2)
    print(f"At the start: {seconds_to_recover(lab, hub)}", flush=True)
    for step in range(1, STEPS + 1):
        began, before = time.monotonic(), hub.looks
        until(lambda: hub.looks >= step * looks / STEPS, 3600)  # noqa: B023
        each = 1000 * (time.monotonic() - began) / (hub.looks - before)
        print(f"{hub.looks} looks: {megabytes(lab):.0f} MB, {each:.0f} ms each", flush=True)
    print(f"At the end: {seconds_to_recover(lab, hub)}")
    for pull in hub.open():
        hub.merge(pull)
    assert lab.wait(run_id).units == {"landed": 50}


if __name__ == "__main__":
    with scratch_lab() as scratch:
        look_for_weeks(scratch, int(sys.argv[1]) if sys.argv[1:] else 10_000)
