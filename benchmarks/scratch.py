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
