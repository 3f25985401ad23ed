"""Deletes runs from the store. A table holds a run's data if it has a column named `run_key` or `chain`."""

import re
import time
from collections.abc import Collection
from pathlib import PurePath
from typing import NamedTuple

from perdure.common.errors import Refused
from perdure.common.values import decode
from perdure.model.entries import ActivityOrdered, Opening
from perdure.store import blobs, runs
from perdure.store.connection import Connection
from perdure.store.runs import RunRow

_NAMED_RUN = re.compile(rb'"run_key":"([^"]+)"')


class Deletion(NamedTuple):
    key: str
    script_copy: str | None
    """The name of the run's file in a home's folder of scripts."""
    discards_work: bool


def expired(connection: Connection, before: float) -> list[str]:
    """Returns the chains whose runs had all ended by that time."""
    query = "SELECT chain FROM runs GROUP BY chain HAVING COUNT(ended_at) = COUNT(*) AND MAX(ended_at) < ?"
    return [chain for (chain,) in connection.rows(query, before)]


def has_live_calls(connection: Connection, run_key: str) -> bool:
    query = "SELECT 1 FROM calls WHERE run_key = ? AND owner IS NOT NULL AND lease_until > ? LIMIT 1"
    return bool(connection.rows(query, run_key, time.time()))


def activity_workflows(connection: Connection, run_key: str) -> set[str]:
    """Returns the ids of the workflows that ran the user's activities for a run."""
    rows = connection.rows(
        "SELECT body FROM entries WHERE run_key = ? AND body LIKE ?", run_key, '{"type":"activity_ordered"%'
    )
    return {decode(body, ActivityOrdered).workflow_id for (body,) in rows}


def delete(connection: Connection, rows: list[RunRow], workflows: Collection[str], *, discards_work: bool) -> None:
    """Deletes all the runs of a chain. `workflows` are the owners of their payloads, as `blobs.workflow` names them."""
    chain = rows[0].chain
    if not (now := runs.in_chain(connection, chain)):
        return  # someone else was quicker
    if newer := [row.run_id for row in now if row.key not in {each.key for each in rows}]:
        raise Refused(f"{rows[0].run_id} has just been resumed as {newer[0]}, which needs it.")
    _adopt_unowned(connection)
    for row in rows:
        plan = runs.plan_of(connection, row.key)
        copy = PurePath(plan.script_path).name if plan.script_path != plan.script.path else None
        connection.run(
            "INSERT INTO deletions (key, script_copy, discards_work, deleted_at) VALUES (?, ?, ?, ?)",
            *(row.key, copy, discards_work, time.time()),
        )
    for table in connection.tables_with("run_key"):
        connection.run_for_each(f"DELETE FROM {table} WHERE run_key = ?", [(row.key,) for row in rows])
    for table in connection.tables_with("chain"):
        connection.run(f"DELETE FROM {table} WHERE chain = ?", chain)
    owners = {*workflows, *(row.key for row in rows)}
    for row in rows:  # Temporal lets a later run take the id of one that failed
        for location in runs.locations_of(connection, row.run_id):
            owners -= {blobs.workflow(location.namespace, row.run_id)} if location else set(workflows)
    for owner in owners:
        blobs.release(connection, owner, blobs.owned_by(connection, owner))


def _adopt_unowned(connection: Connection) -> None:
    """Gives owners to the blobs that a worker of an earlier release has stored since the store was upgraded."""
    if not connection.rows("SELECT 1 FROM runs WHERE location IS NULL LIMIT 1"):
        return
    connection.run(
        "INSERT INTO early_runs SELECT key FROM runs "
        "WHERE NOT EXISTS (SELECT 1 FROM blob_owners WHERE owner = runs.key) ON CONFLICT DO NOTHING"
    )
    for column in ("request", "plan", "summary"):
        connection.run(
            f"INSERT INTO blob_owners SELECT key, {column} FROM runs "
            f"WHERE location IS NULL AND {column} IS NOT NULL ON CONFLICT DO NOTHING"
        )
    connection.run(
        "INSERT INTO blob_owners SELECT ?, digest FROM blobs "
        "WHERE NOT EXISTS (SELECT 1 FROM blob_owners WHERE blob_owners.digest = blobs.digest)",
        blobs.UNKNOWN_OWNER,
    )


def recorded(connection: Connection) -> list[Deletion]:
    return [Deletion(*row) for row in connection.rows("SELECT key, script_copy, discards_work FROM deletions")]


def is_recorded(connection: Connection, run_key: str) -> bool:
    return bool(connection.rows("SELECT 1 FROM deletions WHERE key = ?", run_key))


def unreclaimed(connection: Connection) -> list[str]:
    return [key for (key,) in connection.rows("SELECT key FROM deletions WHERE NOT is_reclaimed")]


def mark_reclaimed(connection: Connection, keys: Collection[str]) -> None:
    connection.run_for_each("UPDATE deletions SET is_reclaimed = TRUE WHERE key = ?", [(key,) for key in keys])


class EarlyBlobs(NamedTuple):
    """What to do about the blobs that have no recorded owner, since a run that may have written some is gone."""

    deleted_runs: list[str]
    unneeded: list[str]
    open_run: str | None
    """A run that may need any of them."""


def early_blobs(connection: Connection) -> EarlyBlobs | None:
    gone: dict[str, float] = dict(connection.rows("SELECT key, deleted_at FROM deletions JOIN early_runs USING (key)"))
    if not (gone and (digests := set(blobs.owned_by(connection, blobs.UNKNOWN_OWNER)))):
        return None
    query = "SELECT run_id FROM runs WHERE ended_at IS NULL AND started_at < ? LIMIT 1"
    if open_run := connection.value(query, max(gone.values())):
        return EarlyBlobs([*gone], [], open_run)
    for (body,) in connection.rows("SELECT body FROM entries WHERE body LIKE ?", '{"type":"opening"%'):
        digests.discard(decode(body, Opening).preamble)
    # A payload that names another run may be a webhook's, or that of a run which no worker has admitted yet.
    deleted = {each.key.encode() for each in recorded(connection)}
    unneeded = [each for each in digests if set(_NAMED_RUN.findall(blobs.get(connection, each))) <= deleted]
    return EarlyBlobs([*gone], unneeded, None)


def release_early_blobs(connection: Connection, found: EarlyBlobs) -> None:
    _adopt_unowned(connection)
    blobs.release(connection, blobs.UNKNOWN_OWNER, found.unneeded)
    for key in found.deleted_runs:
        connection.run("DELETE FROM early_runs WHERE key = ?", key)
        connection.run("UPDATE deletions SET is_reclaimed = FALSE WHERE key = ?", key)
