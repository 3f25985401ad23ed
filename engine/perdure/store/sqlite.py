"""The store in one file, for one machine."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

from perdure.store.connection import BUSY_SECONDS, Connection
from perdure.store.disk import full_disk
from perdure.store.schema import own_tables

LOCKED = "database is locked"
DAMAGED = ("file is not a database", "database disk image is malformed", "malformed database schema")
DAMAGE_REMEDY = (
    "It is damaged. After perdure down, move it aside with its -wal and -shm files. Then put a backup in its place, "
    "or what sqlite3's .recover saves of it. With neither, perdure starts an empty one."
)

_OUTAGE_CODES = (
    *(sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR),
    *(
        sqlite3.SQLITE_CANTOPEN,
        sqlite3.SQLITE_READONLY,
        sqlite3.SQLITE_PERM,
        sqlite3.SQLITE_CORRUPT,
        sqlite3.SQLITE_NOTADB,
    ),
)


def is_damaged(path: Path) -> bool:
    """Whether the database file is corrupt. The check reads the whole file."""
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True)) as connection:
            return connection.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]
    except sqlite3.DatabaseError as error:
        return any(words in str(error) for words in DAMAGED)


class SqliteConnection(Connection):
    def begin(self, *, writes: bool) -> None:
        self.run("BEGIN IMMEDIATE" if writes else "BEGIN")

    def has_table(self, name: str) -> bool:
        return bool(self.rows("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def tables_with(self, column: str) -> list[str]:
        query = "SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table' AND c.name = ?"
        return [name for (name,) in self.rows(query, column) if name in own_tables()]


class Sqlite:
    driver_error = sqlite3.Error

    def __init__(self, path: str) -> None:
        self.place = path
        self.ports: tuple[int, ...] = ()
        self.files = [Path(path + suffix) for suffix in ("", "-wal", "-shm")]

    def connect(self) -> Connection:
        connection = SqliteConnection(sqlite3.connect(self.place, timeout=BUSY_SECONDS, isolation_level=None))
        if connection.value("PRAGMA journal_mode") != "wal":
            from filelock import FileLock  # slow to import

            with FileLock(f"{self.place}.lock"):  # SQLite does not wait when two processes switch at once
                connection.value("PRAGMA journal_mode=WAL")
        connection.run("PRAGMA synchronous=FULL")  # a paid reply must outlast a power cut
        return connection

    def reclaim(self) -> None:
        """Rewrites the file without its free pages, and empties the log. Both keep the text of deleted rows."""
        with closing(self.connect().driver) as connection:
            connection.execute("VACUUM")
            deadline = time.monotonic() + BUSY_SECONDS
            while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    raise sqlite3.OperationalError(LOCKED)
                time.sleep(0.05)  # SQLite does not wait for another connection's checkpoint

    @staticmethod
    def is_outage(error: Exception) -> bool:
        """Whether the error is an outage. A bad query raises OperationalError too, so this checks the result code."""
        return getattr(error, "sqlite_errorcode", 0) & 0xFF in _OUTAGE_CODES

    def remedy(self, error: Exception) -> str:
        if LOCKED in str(error):
            return "Close the other program that is writing to it."
        if any(words in str(error) for words in DAMAGED):
            return DAMAGE_REMEDY
        return full_disk(Path(self.place)) or "Check that its folder exists, has room, and can be written to."
