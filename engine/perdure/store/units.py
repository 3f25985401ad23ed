"""Reads where a run's units stand."""

from perdure.common.values import decode
from perdure.model.events import UnitChanged
from perdure.model.units import Unit
from perdure.store import runs
from perdure.store.connection import Connection


def of_run(connection: Connection, run_key: str) -> list[Unit]:
    """Returns the units that a run has reported, in order. Attempts and costs include the runs that it resumes."""
    own, *earlier = (_last_changes(connection, key) for key in runs.lineage(connection, run_key))
    units = []
    for key, (last, _) in own.items():
        changes = [run[key] for run in (own, *earlier) if key in run]
        attempts = max(sum(each.attempts for each, _ in changes), *(int(has_begun) for _, has_begun in changes))
        cost = round(sum(each.cost_usd for each, _ in changes), 9)
        units.append(Unit(key, last.state, last.note, attempts, cost, last.commit))
    return units


def _last_changes(connection: Connection, run_key: str) -> dict[str, tuple[UnitChanged, bool]]:
    """Returns each unit's last event, and whether the unit was ever being worked on."""
    query = "SELECT body FROM events WHERE run_key = ? AND call IS NULL AND body LIKE ? ORDER BY seq"
    found: dict[str, tuple[UnitChanged, bool]] = {}
    for (body,) in connection.rows(query, run_key, '{"type":"unit"%'):
        event = decode(body, UnitChanged)  # much quicker than decoding it as any event
        found[event.key] = event, event.state == "working" or (event.key in found and found[event.key][1])
    return found
