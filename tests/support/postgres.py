"""A real PostgreSQL server on loopback, fetched if it is missing."""

import asyncio
import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from perdure.settings.programs import BUBBLEWRAP, Program
from support.lab import free_port

PASSWORD = "dummy-password-for-tests"


class Postgres:
    def __init__(self):
        self._programs = asyncio.run(Program("initdb", "postgresql", "18.6").ensure()).parent
        self._folder = Path(tempfile.mkdtemp(prefix="perdure-postgres-"))
        # It refuses to run as root, so root takes another id in a user namespace.
        as_another = [asyncio.run(BUBBLEWRAP.ensure()), "--unshare-user", "--uid", "65534", "--dev-bind", "/", "/"]
        self._as_user = as_another if os.geteuid() == 0 else []
        (self._folder / "password").write_text(PASSWORD)
        self._run("initdb", "--no-sync", "-U", "perdure", "-A", "password", "--pwfile", self._folder / "password")
        self.port = free_port()
        self.start()

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k ''"
        self._run("pg_ctl", "start", "-o", options, "-l", self._folder / "log")

    def crash(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def close(self):
        self.crash()
        shutil.rmtree(self._folder)

    def new_database(self):
        url, name = f"postgresql://perdure:{PASSWORD}@127.0.0.1:{self.port}", f"test_{secrets.token_hex(4)}"
        with psycopg.connect(f"{url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{url}/{name}"

    def _run(self, program, *arguments):
        argv = [*self._as_user, self._programs / program, *arguments, "-D", self._folder / "data"]
        subprocess.run(argv, check=True, stdout=subprocess.DEVNULL, cwd="/")
