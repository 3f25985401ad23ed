"""The connection to the store. One thread runs every query, and writes that wait together share a commit."""

import asyncio
import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import URL, Connection, Insert, Table, inspect, text
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError, ProgrammingError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from perdure.common.errors import Refused, Unreachable
from perdure.store.dialects import Dialect, dialect_for
from perdure.store.tables import REVISION

P = ParamSpec("P")
T = TypeVar("T")

_LONGEST_PAUSE_SECONDS = 2.0


@dataclass
class _Job:
    query: Callable[[Connection], Any]
    writes: bool
    future: asyncio.Future[Any]
    in_doubt: tuple[str, object] | None = None
    """The transaction that it was in, and its result, while it is not known whether that committed."""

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
        self._dialect = dialect_for(url)
        self.place, self.files = self._dialect.place, self._dialect.files
        self._on_outage = on_outage
        self._connection: Connection | None = None
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="perdure-store", daemon=True)
        self._thread.start()

    async def read(self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._submit(lambda connection: query(connection, *args, **kwargs), writes=False)

    async def write(self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """It is on disk when this returns. Cancelling the wait does not call the write off."""
        return await self._submit(lambda connection: query(connection, *args, **kwargs), writes=True)

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()

    async def _submit(self, query: Callable[[Connection], T], *, writes: bool) -> T:
        pause, in_doubt = 0.1, None
        while True:
            future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
            self._jobs.put(job := _Job(query, writes, future, in_doubt))
            try:
                return await future
            except Unreachable as outage:
                if self._on_outage is None:
                    raise
                self._on_outage(outage)
            in_doubt = job.in_doubt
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
            self._connection = connection = self._connection or _connect(self._dialect)
            with connection.begin():
                transaction = self._dialect.begin(connection, writes=any(job.writes for job in jobs))
                results = [self._result(connection, job) for job in jobs]
                for job, result in zip(jobs, results, strict=True):
                    if transaction and job.writes and job.in_doubt is None:
                        job.in_doubt = transaction, result
        except Exception as error:
            self._fail(jobs, error)
        else:
            for job, result in zip(jobs, results, strict=True):
                job.settle(result, None)

    def _result(self, connection: Connection, job: _Job) -> object:
        if job.in_doubt and self._dialect.has_committed(connection, job.in_doubt[0]):
            return job.in_doubt[1]
        job.in_doubt = None
        return job.query(connection)

    def _fail(self, jobs: list[_Job], error: Exception) -> None:
        if isinstance(error, DBAPIError | OSError) and not isinstance(
            error, DataError | IntegrityError | ProgrammingError
        ):
            self._disconnect()
            cause = error.orig if isinstance(error, DBAPIError) else error
            message = f"The store at {self.place} failed: {cause}. Check it, its disk, and what else has it open."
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
        self._dialect.engine.dispose()


class _InsertNew(Insert):
    inherit_cache = True


@compiles(_InsertNew)
def _compile_insert_new(statement: Insert, compiler: SQLCompiler, **options: Any) -> str:
    return f"{compiler.visit_insert(statement, **options)} ON CONFLICT DO NOTHING"  # type: ignore[no-untyped-call]


def insert_new(table: Table) -> Insert:
    """An insert that leaves an existing row as it is."""
    return _InsertNew(table)


def _connect(dialect: Dialect) -> Connection:
    connection = dialect.engine.connect()
    try:
        with connection.begin():
            is_current = _revision(connection) == REVISION
        if not is_current:
            _migrate(dialect, connection)
    except BaseException:
        connection.invalidate()
        raise
    return connection


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.scalar(text("SELECT version_num FROM alembic_version"))  # type: ignore[no-any-return]


def _migrate(dialect: Dialect, connection: Connection) -> None:
    from alembic import command  # slow to import, and seldom needed
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    with dialect.migrating(connection):
        if (found := _revision(connection)) is not None and found > REVISION:
            raise Refused(f"The store was written by a newer perdure (schema {found}). Upgrade perdure.")
        command.upgrade(config, "head")
