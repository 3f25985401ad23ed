"""Says which worker a run is waiting for, if the home that has its files has fallen silent."""

from datetime import UTC, datetime

from perdure.model.plan import Plan
from perdure.store import checkouts, homes, runs
from perdure.store.connection import Connection
from perdure.store.runs import RunRow


class AbsentHome:
    def __init__(self, row: RunRow) -> None:
        self._row = row
        self._plan: Plan | None = None

    def describe(self, connection: Connection) -> str | None:
        self._plan = plan = self._plan or runs.plan_of(connection, self._row.key)
        holder = checkouts.holder_of(connection, plan.chain) if plan.keeps_work else None
        if (
            plan.home_queue is None
            or not (home := homes.by_queue(connection, holder.queue if holder else plan.home_queue)).is_silent
        ):
            return None
        since = datetime.fromtimestamp(home.seen_at, UTC).isoformat(timespec="seconds")
        absent = f"Its files are with the worker on {home.name}, which has been silent since {since}."
        if holder and not (gaps := checkouts.gaps_of(connection, plan.chain)):
            return f"{absent} Another worker will rebuild them."
        remedy = gaps[0] if holder else "If that disk is gone for good, stop the run and resume it."
        return f"{absent} It waits for a worker with that home. {remedy}"
