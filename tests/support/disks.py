"""Workers that share a Temporal and a store, each with its home on a disk that no other process sees."""

import os
import signal
import subprocess
from contextlib import suppress

import psycopg

from support.lab import PERDURE, until

_ON_OWN_DISK = 'mkdir -p "$PERDURE_HOME" && mount -t tmpfs -o mode=700 none "$PERDURE_HOME" && exec "$@"'


class Disks:
    def __init__(self, lab):
        self.lab, self.workers = lab, {}

    def add(self, count=1, *flags, **variables):
        """Each home has a path of its own, which is the harder case."""
        names = [f"disk-{len(self.workers) + n}" for n in range(count)]
        for name in names:
            with (self.lab.root / f"{name}.log").open("w") as log:
                self.workers[name] = subprocess.Popen(
                    ["unshare", "-rm", "sh", "-c", _ON_OWN_DISK, "sh", PERDURE, "worker", *flags],
                    env=self.lab.env | {"PERDURE_HOME": str(self.lab.root / name)} | variables,
                    stdin=subprocess.DEVNULL,
                    stderr=log,
                    start_new_session=True,
                )
        until(lambda: all("worker.started" in (self.lab.root / f"{name}.log").read_text() for name in names))
        until(lambda: self.lab.has_outside_worker() and len(self.rows("SELECT 1 FROM homes")) == len(self.workers))
        return names

    def holder(self):
        """The disk that has the only checkout."""
        [(name,)] = self.rows("SELECT name FROM checkouts JOIN homes USING (queue)")
        return name.rpartition("/")[2]

    def destroy(self, name):
        """The disk ends with its last process."""
        with suppress(ProcessLookupError):
            os.killpg(self.workers[name].pid, signal.SIGKILL)
        self.workers[name].wait()

    def close(self):
        for name, worker in self.workers.items():
            if worker.poll() is None:
                self.destroy(name)

    def rows(self, query):
        with psycopg.connect(self.lab.env["PERDURE_STORE"]) as store, suppress(psycopg.errors.UndefinedTable):
            return store.execute(query).fetchall()
        return []
