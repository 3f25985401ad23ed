"""The connection to the store. One thread runs every query, and writes that wait together share a commit."""

import asyncio
import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, inspect, make_url, text
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError, ProgrammingError

from perdure.common.errors import Refused, Unreachable
from perdure.store.tables import REVISION

P = ParamSpec("P")
T = TypeVar("T")

_BUSY_SECONDS = 10
_LONGEST_PAUSE_SECONDS = 2.0


@dataclass
class _Job:
    query: Callable[[Connection], Any]
    writes: bool
    future: asyncio.Future[Any]

    def settle(self, result: object, error: Exception | None) -> None:
        def deliver() -> None:
            if self.future.done():
                return
            if error:
                self.future.set_exception(error)
            else:
                self.future.set_result(result)

        if not (loop := self.future.get_loop()).is_closed():
            loop.call_soon_threadsafe(deliver)


class Store:
    """With `on_outage`, a query that fails for the database's own reasons is reported there and tried again."""

    def __init__(self, url: str | URL, *, on_outage: Callable[[Unreachable], None] | None = None) -> None:
        self._engine = _engine_for(url)
        self._on_outage = on_outage
        self._connection: Connection | None = None
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="perdure-store", daemon=True)
        self._thread.start()

    @property
    def files(self) -> list[Path]:
        return [Path(f"{self._engine.url.database}{suffix}") for suffix in ("", "-wal", "-shm")]

    async def read(self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._submit(lambda connection: query(connection, *args, **kwargs), writes=False)

    async def write(self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """It is on disk when this returns. Cancelling the wait does not call the write off."""
        return await self._submit(lambda connection: query(connection, *args, **kwargs), writes=True)

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()

    async def _submit(self, query: Callable[[Connection], T], *, writes: bool) -> T:
        pause = 0.1
        while True:
            future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
            self._jobs.put(_Job(query, writes, future))
            try:
                return await future
            except Unreachable as outage:
                if self._on_outage is None:
                    raise
                self._on_outage(outage)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _serve(self) -> None:
        while True:
            waiting = [self._jobs.get()]
            while not self._jobs.empty():
                waiting.append(self._jobs.get())
            if jobs := [job for job in waiting if job]:
                self._run(jobs)
            if len(jobs) < len(waiting):
                return self._disconnect()

    def _run(self, jobs: list[_Job]) -> None:
        try:
            self._connection = connection = self._connection or _connect(self._engine)
            with connection.begin():
                connection.exec_driver_sql("BEGIN IMMEDIATE" if any(job.writes for job in jobs) else "BEGIN")
                results = [job.query(connection) for job in jobs]
        except Exception as error:
            self._fail(jobs, error)
        else:
            for job, result in zip(jobs, results, strict=True):
                job.settle(result, None)

    def _fail(self, jobs: list[_Job], error: Exception) -> None:
        if isinstance(error, DBAPIError | OSError) and not isinstance(error, IntegrityError | ProgrammingError):
            self._disconnect()
            cause = error.orig if isinstance(error, DBAPIError) else error
            message = (
                f"The store at {self._engine.url.database} failed: {cause}. Check its disk and what else has it open."
            )
            for job in jobs:
                job.settle(None, Unreachable(message))
        elif len(jobs) == 1:
            jobs[0].settle(None, error)
        else:
            for job in jobs:  # only one of them is at fault
                self._run([job])

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.invalidate()
        self._connection = None
        self._engine.dispose()


def insert_new(table: Table) -> sqlite.Insert:
    """An insert that leaves an existing row as it is."""
    return sqlite.insert(table).on_conflict_do_nothing()


def _engine_for(given: str | URL) -> Engine:
    try:
        url = make_url(given)
    except (ArgumentError, ValueError):
        url = None
    if url is None or url.drivername != "sqlite" or not url.database or url.database == ":memory:":
        raise Refused("PERDURE_STORE must name a SQLite file, as in sqlite:////var/lib/perdure/store.db.")
    engine = create_engine(url, connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None})

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _record: object) -> None:
        connection.execute("PRAGMA synchronous=FULL")  # a paid reply must outlast a power cut

    return engine


def _connect(engine: Engine) -> Connection:
    connection = engine.connect()
    try:
        if _revision(connection) != REVISION:
            with FileLock(f"{engine.url.database}.lock"):
                _migrate(connection)
    except BaseException:
        connection.invalidate()
        raise
    return connection


def _revision(connection: Connection) -> str | None:
    with connection.begin():
        if not inspect(connection).has_table("alembic_version"):
            return None
        return connection.scalar(text("SELECT version_num FROM alembic_version"))  # type: ignore[no-any-return]


def _migrate(connection: Connection) -> None:
    from alembic import command  # slow to import, and seldom needed
    from alembic.config import Config

    if (found := _revision(connection)) is not None and found > REVISION:
        raise Refused(f"The store was written by a newer perdure (schema {found}). Upgrade perdure.")
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    with connection.begin():
        connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        command.upgrade(config, "head")
