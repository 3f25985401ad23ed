"""Brings a store up to date with the numbered files in migrations/."""

import re
from functools import cache
from pathlib import Path

from perdure.common.errors import Refused
from perdure.store.connection import Connection

MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("*.sql"))


@cache
def own_tables() -> tuple[str, ...]:
    """Returns perdure's tables. The database may have other programs' too."""
    return tuple(name for each in MIGRATIONS for name in re.findall(r"CREATE TABLE (\w+)", each.read_text()))


def migrate(connection: Connection) -> None:
    if _version(connection) == len(MIGRATIONS):
        return
    connection.begin(writes=True)
    if (found := _version(connection)) > len(MIGRATIONS):
        connection.run("ROLLBACK")
        raise Refused(
            f"The store was written by a newer perdure (schema {found}). Upgrade perdure.", code="invalid_config"
        )
    for migration in MIGRATIONS[found:]:
        for statement in re.sub(r"--.*", "", migration.read_text()).split(";")[:-1]:
            connection.run(statement)
    connection.run("UPDATE schema_version SET version = ?", len(MIGRATIONS))
    connection.run("COMMIT")


def _version(connection: Connection) -> int:
    return int(connection.value("SELECT version FROM schema_version")) if connection.has_table("schema_version") else 0
