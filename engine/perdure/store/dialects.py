"""What differs between SQLite and PostgreSQL. In both, one transaction writes at a time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import URL, Connection, create_engine, event, make_url, text
from sqlalchemy.exc import ArgumentError

from perdure.common.errors import Refused

_BUSY_SECONDS = 10


class Sqlite:
    def __init__(self, url: URL) -> None:
        self.place = str(url.database)
        self.files = [Path(f"{url.database}{suffix}") for suffix in ("", "-wal", "-shm")]
        self.engine = create_engine(url, connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None})

        @event.listens_for(self.engine, "connect")
        def configure(connection: Any, _record: object) -> None:
            connection.execute("PRAGMA synchronous=FULL")  # a paid reply must outlast a power cut

    def begin(self, connection: Connection, *, writes: bool) -> str | None:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
        return None

    def has_committed(self, _connection: Connection, _transaction: str) -> bool:
        return False

    @contextmanager
    def migrating(self, connection: Connection) -> Iterator[None]:
        with FileLock(f"{self.place}.lock"), connection.begin():
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            self.begin(connection, writes=True)
            yield


class Postgres:
    # The timeouts keep a frozen process from holding up the others.
    _WRITE = text(
        f"SELECT set_config('idle_in_transaction_session_timeout', '{_BUSY_SECONDS}s', true), "
        f"set_config('lock_timeout', '{2 * _BUSY_SECONDS}s', true), "
        "pg_advisory_xact_lock(hashtext('perdure')), pg_current_xact_id()::text"
    )

    def __init__(self, url: URL) -> None:
        self.place = url.set(query={}).render_as_string(hide_password=True)
        self.files: list[Path] = []
        patience = {"connect_timeout": _BUSY_SECONDS, "keepalives_idle": _BUSY_SECONDS, "tcp_user_timeout": 30_000}
        try:
            self.engine = create_engine(url.set(drivername="postgresql+psycopg"), connect_args=patience)
        except ImportError:
            raise Refused("A PostgreSQL store needs its driver. Install perdure with the extra [postgres].") from None

    def begin(self, connection: Connection, *, writes: bool) -> str | None:
        """Gives the id of a transaction that writes."""
        if writes:
            return str(connection.execute(self._WRITE).one()[-1])
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        return None

    def has_committed(self, connection: Connection, transaction: str) -> bool:
        """For one whose connection was lost as it committed."""
        status = connection.scalar(text("SELECT pg_xact_status(CAST(:id AS xid8))"), {"id": transaction})
        return bool(status == "committed")

    @contextmanager
    def migrating(self, connection: Connection) -> Iterator[None]:
        with connection.begin():
            self.begin(connection, writes=True)
            yield


Dialect = Sqlite | Postgres


def dialect_for(given: str | URL) -> Dialect:
    with suppress(ArgumentError, ValueError):
        url = make_url(given)
        if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
            return Postgres(url)
        if url.drivername == "sqlite" and url.database and url.database != ":memory:":
            return Sqlite(url)
    raise Refused("Write PERDURE_STORE like sqlite:////var/lib/perdure/store.db or postgresql://user@host/perdure.")
