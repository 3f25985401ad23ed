"""Decides whether another home should admit a run, because it has files that the run needs."""

import os
from contextlib import suppress

from perdure.common.errors import Refused
from perdure.model.plan import Plan
from perdure.planning.requests import read_request
from perdure.replay.workflow.payloads import Start
from perdure.settings.home import Home
from perdure.store import checkouts, homes, runs
from perdure.store.connection import Connection
from perdure.workspace.git.clones import Clone


def better_home(
    connection: Connection, start: Start, own_queue: str, pool: str, namespace: str, own_home: Home
) -> str | None:
    """Returns the queue of a home to pass the run on to, or None if this one should admit or refuse it."""
    with suppress(Refused):  # admission reports it
        options = read_request(start.request).options
        others = [home.queue for home in homes.beside(connection, own_queue, pool) if home.queue not in start.tried]
        if options.resume is not None:
            before = runs.plan_of(connection, runs.find(connection, options.resume, namespace).key)
            holder = checkouts.holder_of(connection, before.chain)
            if (earlier := holder.queue if holder else before.home_queue) in others:
                return earlier
            if absent_bundle(connection, before, own_home):
                return next(iter(others), None)
        if not (options.repo or os.path.isdir(os.path.expanduser(options.workspace))):
            return next(iter(others), None)
    return None


def absent_bundle(connection: Connection, plan: Plan, home: Home) -> str | None:
    """Returns the bundle of a run whose work is not in the store, if this home has neither it nor the checkout."""
    summary, clone = runs.summary_of(connection, plan.key), Clone(home.checkouts / plan.chain)
    is_elsewhere = not (plan.keeps_work or clone.bundle.exists() or clone.path.exists())
    return summary.bundle if summary and is_elsewhere else None
