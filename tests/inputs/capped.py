"""Runs loads, each in a process of its own under caps on memory and CPU."""

import json
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from inputs.loads import PAST, PAST_SLOWLY, UNDER, said_by
from support.lab import scratch_environment

MEMORY_CAP, CPU_CAP_SECONDS = 1 << 30, 30


def measured(loads):
    """For each name and size, what was said, and the CPU seconds and MiB that it took. Those past a limit have no size."""
    with tempfile.TemporaryDirectory() as root:
        env = scratch_environment(Path(root)) | {"PYTHONPATH": str(Path(__file__).parents[1])}
        command = [sys.executable, "-m", "inputs.capped", json.dumps(loads)]
        with subprocess.Popen(command, cwd=root, env=env, stdout=subprocess.PIPE) as child:
            yield from map(json.loads, child.stdout)


def _measure(name, size):
    load = (PAST | PAST_SLOWLY)[name][0] if size is None else partial(UNDER[name][0], size)
    os.chdir(tempfile.mkdtemp(dir="."))
    before = psutil.Process().memory_info()
    with suppress(ValueError):  # macOS has no such cap
        resource.setrlimit(resource.RLIMIT_AS, (before.vms + MEMORY_CAP,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_CAP_SECONDS,) * 2)
    began = time.process_time()
    said = said_by(load) or ""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    figures = {"seconds": time.process_time() - began, "mib": max(0, peak - before.rss) / (1 << 20)}
    print(json.dumps({"said": said[:2000], **figures}), flush=True)


if __name__ == "__main__":
    for each in json.loads(sys.argv[1]):
        # Forked, so that the imports are paid for once.
        process = multiprocessing.get_context("fork").Process(target=_measure, args=each)
        process.start()
        process.join()
        if process.exitcode:
            print(json.dumps({"crashed": process.exitcode}), flush=True)
