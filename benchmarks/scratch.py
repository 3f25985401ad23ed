"""The tests' scratch machine, for benchmarks. Import this before `support`."""

import os
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.lab import Lab


@contextmanager
def scratch_lab(**variables):
    with tempfile.TemporaryDirectory() as root, closing(Lab(Path(root), **variables)) as lab:
        os.environ.clear()
        os.environ.update(lab.env)
        yield lab


def peak_megabytes(lab):
    return int(Path(f"/proc/{lab.pid('worker')}/status").read_text().partition("VmHWM:")[2].split()[0]) // 1024


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def with_cpu_seconds(work, *processes):
    """Returns the work's result, followed by the CPU seconds that each process used meanwhile."""
    before = [cpu_seconds(each) for each in processes]
    result = work()
    return result, *(cpu_seconds(each) - was for each, was in zip(processes, before, strict=True))
