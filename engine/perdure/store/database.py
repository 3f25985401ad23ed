"""The connection to the store. One thread runs every query, and writes that wait together share a commit."""

import asyncio
import queue
import re
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from perdure.common.errors import PerdureError, Refused, Unreachable
from perdure.store.connection import Connection
from perdure.store.schema import migrate
from perdure.store.sqlite import Sqlite

if TYPE_CHECKING:
    from perdure.store.postgres import Postgres

P = ParamSpec("P")
T = TypeVar("T")

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 2.0


class QueryFailed(PerdureError):
    """The database rejected a query itself, so trying it again would not help."""


@dataclass
class _Job:
    query: Callable[[Connection], Any]
    writes: bool
    future: asyncio.Future[Any] | Future[Any]
    in_doubt: tuple[str, object] | None = None
    """The job's transaction id and result, kept while it is not known whether that transaction committed."""

    def result(self, connection: Connection) -> object:
        if self.in_doubt and connection.has_committed(self.in_doubt[0]):
            return self.in_doubt[1]
        self.in_doubt = None
        return self.query(connection)


class Store:
    """Runs queries on the database. With `on_outage`, a database outage is reported there and the query is retried."""

    def __init__(self, url: str, *, on_outage: Callable[[Unreachable], None] | None = None) -> None:
        self._database = _database_at(url)
        self.place, self.files, self.ports = self._database.place, self._database.files, self._database.ports
        self._on_outage = on_outage
        self._connection: Connection | None = None
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._is_closed, self._closing = False, threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="perdure-store", daemon=True)
        self._thread.start()

    async def read(self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._submit(lambda connection: query(connection, *args, **kwargs), writes=False)

    async def write(self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs a query that writes, and returns once it is on disk. Cancelling the wait does not cancel the write."""
        return await self._submit(lambda connection: query(connection, *args, **kwargs), writes=True)

    def wait_for(self, query: Callable[[Connection], T], *, writes: bool, seconds: float) -> T:
        """Runs a query that is safe to repeat, and blocks the thread. Raises Unreachable or TimeoutError in the end."""
        deadline = time.monotonic() + seconds
        while True:
            self._put(_Job(query, writes, future := Future[T]()))
            try:
                return future.result(max(deadline - time.monotonic(), 0))
            except Unreachable:
                if time.monotonic() + _FIRST_PAUSE_SECONDS > deadline:
                    raise
            time.sleep(_FIRST_PAUSE_SECONDS)

    async def reclaim(self) -> None:
        """Gives back the space of deleted rows, on a connection of its own. Raises Unreachable without retrying."""
        try:
            await asyncio.to_thread(self._database.reclaim)
        except self._database.driver_error as error:
            remedy = self._database.remedy(error)
            raise Unreachable(f"The store at {self.place} could not be compacted: {error}. {remedy}") from None

    def close(self) -> None:
        """Finishes the queries that are waiting. Any later one raises Refused."""
        with self._closing:
            self._is_closed = True
            self._jobs.put(None)
        self._thread.join()

    async def _submit(self, query: Callable[[Connection], T], *, writes: bool) -> T:
        pause, in_doubt = _FIRST_PAUSE_SECONDS, None
        while True:
            future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
            self._put(job := _Job(query, writes, future, in_doubt))
            try:
                return await future
            except Unreachable as outage:
                if self._on_outage is None:
                    raise
                self._on_outage(outage)
            in_doubt = job.in_doubt
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _put(self, job: _Job) -> None:
        with self._closing:  # otherwise a job could be queued after the thread's last one
            if self._is_closed:
                raise Refused("This client has been closed. Connect again with Client.connect().", code="closed")
            self._jobs.put(job)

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
            if self._connection is None:
                self._connect()
            assert self._connection is not None
            transaction = self._connection.begin(writes=any(job.writes for job in jobs))
            results = [job.result(self._connection) for job in jobs]
            for job, result in zip(jobs, results, strict=True):
                if transaction and job.writes and job.in_doubt is None:
                    job.in_doubt = transaction, result
            self._connection.run("COMMIT")
        except Exception as error:
            self._fail(jobs, error)
        else:
            _settle(jobs, results)

    def _fail(self, jobs: list[_Job], error: Exception) -> None:
        if isinstance(error, OSError) or self._database.is_outage(error):
            self._disconnect()
            message = f"The store at {self.place} failed: {error}. {self._database.remedy(error)}"
            return _settle(jobs, [Unreachable(message) for _ in jobs])
        try:
            if self._connection:
                self._connection.run("ROLLBACK")
        except Exception:
            self._disconnect()
        if len(jobs) == 1:
            return _settle(jobs, [self._explained(error)])
        for job in jobs:  # only one of them is at fault
            self._run([job])
        return None

    def _explained(self, error: Exception) -> Exception:
        if not isinstance(error, self._database.driver_error):
            return error
        failure = QueryFailed(
            f"The store at {self.place} rejected a query: {error}. "
            "If its tables were changed by hand, restore them from a backup. Otherwise this is a bug in perdure."
        )
        failure.__cause__ = error
        return failure

    def _connect(self) -> None:
        self._connection = self._database.connect()
        try:
            migrate(self._connection)
        except Exception:
            self._disconnect()
            raise

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(Exception):
                connection.driver.close()


def _settle(jobs: list[_Job], results: Sequence[object]) -> None:
    """Completes each job's future with its result or exception, waking each event loop only once."""

    def deliver(done: list[tuple[_Job, object]]) -> None:
        for job, result in done:
            if job.future.done():
                continue
            if isinstance(result, Exception):
                job.future.set_exception(result)
            else:
                job.future.set_result(result)

    by_loop: dict[asyncio.AbstractEventLoop | None, list[tuple[_Job, object]]] = {}
    for job, result in zip(jobs, results, strict=True):
        by_loop.setdefault(None if isinstance(job.future, Future) else job.future.get_loop(), []).append((job, result))
    for loop, done in by_loop.items():
        if loop is None:
            deliver(done)
        else:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(deliver, done)


def _database_at(url: str) -> "Sqlite | Postgres":
    if url.startswith("sqlite:///") and (path := url.removeprefix("sqlite:///")) not in ("", ":memory:"):
        return Sqlite(path)
    if not (found := re.match(r"postgres(ql)?(\+psycopg)?://", url)):
        raise Refused(
            "Write PERDURE_STORE like sqlite:////var/lib/perdure/store.db or postgresql://user@host/perdure.",
            code="invalid_config",
        )
    try:
        from perdure.store.postgres import Postgres
    except ImportError:
        raise Refused(
            "A PostgreSQL store needs its driver. Install perdure with the extra [postgres].", code="invalid_config"
        ) from None
    return Postgres(f"postgresql://{url[found.end() :]}")
