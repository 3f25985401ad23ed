"""Reads where a run stands against `--max-cost`."""

from perdure.store.connection import Connection
from perdure.store.spending import NANO


def of(connection: Connection, run_key: str) -> tuple[float | None, float]:
    """Returns the run's current limit, and the dollars of earlier runs that count against it."""
    [(max_cost, earlier)] = connection.rows("SELECT max_cost, earlier_cost FROM ledgers WHERE run_key = ?", run_key)
    return max_cost, earlier / NANO
