"""The interface that queries use. They are plain SQL, because importing a toolkit would slow every command."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

BUSY_SECONDS = 10
Row = tuple[Any, ...]


class Connection(ABC):
    """A database connection. Parameters are written `?`. One transaction writes at a time, so queries need no locks."""

    def __init__(self, driver: Any) -> None:
        self.driver = driver

    def run(self, sql: str, *parameters: object) -> int:
        """Runs a statement, and returns the number of rows that it changed."""
        return int(self.driver.execute(self._spelt(sql), parameters).rowcount)

    def run_for_each(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self.driver.cursor().executemany(self._spelt(sql), rows)

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        rows: list[Row] = self.driver.execute(self._spelt(sql), parameters).fetchall()
        return rows

    def value(self, sql: str, *parameters: object) -> Any:
        """Returns the first column of the first row, or None if there is no row."""
        return next((row[0] for row in self.rows(sql, *parameters)), None)

    def _spelt(self, sql: str) -> str:
        return sql

    @abstractmethod
    def begin(self, *, writes: bool) -> str | None:
        """Begins a transaction. Returns its id if the commit could succeed without the reply arriving."""

    def has_committed(self, transaction: str) -> bool:
        raise NotImplementedError

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def tables_with(self, column: str) -> list[str]: ...
