"""The store on a PostgreSQL server, for several machines."""

import re
from contextlib import closing
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from perdure.common.errors import Refused
from perdure.store.connection import BUSY_SECONDS, Connection
from perdure.store.schema import own_tables

# The timeouts keep a frozen process from holding up the others.
_BEGIN_WRITING = f"""
    BEGIN;
    SET LOCAL idle_in_transaction_session_timeout = '{BUSY_SECONDS}s';
    SET LOCAL lock_timeout = '{2 * BUSY_SECONDS}s';
    SELECT pg_advisory_xact_lock(hashtext('perdure'))"""
_PATIENCE = {"connect_timeout": BUSY_SECONDS, "keepalives_idle": BUSY_SECONDS, "tcp_user_timeout": 30_000}
# psycopg calls these operational or internal, but the query is at fault: it exceeds a limit, or drops a dependency.
_QUERY_FAULTS = ("54", "2B")
_DEFAULT_PORT = 5432
_NOT_A_URL = "PERDURE_STORE is not a PostgreSQL URL. Percent-encode any odd characters in it, such as @ and /."


class PostgresConnection(Connection):
    def begin(self, *, writes: bool) -> str | None:
        self.driver.execute(
            _BEGIN_WRITING if writes else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", prepare=False
        )
        return str(self.value("SELECT pg_current_xact_id()::text")) if writes else None

    def has_committed(self, transaction: str) -> bool:
        return bool(self.value("SELECT pg_xact_status(?::xid8)", transaction) == "committed")

    def has_table(self, name: str) -> bool:
        return bool(self.rows("SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = ?", name))

    def tables_with(self, column: str) -> list[str]:
        query = "SELECT table_name FROM information_schema.columns WHERE table_schema = current_schema() AND column_name = ?"
        return [name for (name,) in self.rows(query, column) if name in own_tables()]

    def _spelt(self, sql: str) -> str:
        return sql.replace("?", "%s")


class Postgres:
    driver_error = psycopg.Error

    def __init__(self, url: str) -> None:
        try:
            self._settings: dict[str, Any] = _PATIENCE | conninfo_to_dict(url)
        except (psycopg.ProgrammingError, ValueError):  # its message may quote the password
            raise Refused(_NOT_A_URL, code="invalid_config") from None
        # A bare @ or / in a password makes the rest of it a host, a port or a database, which errors quote.
        if "@" in re.sub(r"^postgresql://([^@/]*@)?", "", url).partition("?")[0] or not re.fullmatch(
            r"[\d,]*", self._settings.get("port", "")
        ):
            raise Refused(_NOT_A_URL, code="invalid_config")
        self.place = f"postgresql://{self._settings.get('host', '')}/{self._settings.get('dbname', '')}"
        self.files: list[Path] = []
        self.ports = tuple(int(port or _DEFAULT_PORT) for port in self._settings.get("port", "").split(","))

    def connect(self) -> Connection:
        return PostgresConnection(psycopg.connect(autocommit=True, **self._settings))

    def reclaim(self) -> None:
        """Frees the space of deleted rows for new ones. VACUUM FULL would give more back, but locks every worker out."""
        with closing(self.connect().driver) as connection:
            connection.execute(f"VACUUM (SKIP_LOCKED) {', '.join(own_tables())}")

    @staticmethod
    def is_outage(error: Exception) -> bool:
        if (getattr(error, "sqlstate", None) or "").startswith(_QUERY_FAULTS):
            return False
        faults = psycopg.OperationalError, psycopg.InterfaceError, psycopg.InternalError
        return isinstance(error, (*faults, psycopg.errors.InsufficientPrivilege))

    @staticmethod
    def remedy(_error: Exception) -> str:
        return "Check the server, its disk, and PERDURE_STORE."
