"""Reads what a run has recorded of its changes to code. The changes themselves are in git."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from perdure.common.values import decode
from perdure.model.calls import TAKES_TREE, Branch, CallId
from perdure.model.events import CallEnded, CallQueued, TreesKept
from perdure.model.summary import KeptTree
from perdure.model.units import Unit
from perdure.store import results, runs, units
from perdure.store.connection import Connection

T = TypeVar("T")


class MadeCommit(NamedTuple):
    call: CallId
    queued: CallQueued
    commit: str


@dataclass(frozen=True)
class RecordedWork:
    units: list[Unit]
    commits: list[MadeCommit]
    """The results of `perdure.merge` and `perdure.commit`, in this run and those that it resumes."""
    branches: list[tuple[CallEnded, Branch]]
    """The branches of isolated agents, each with its agent's end."""
    trees: tuple[KeptTree, ...]
    later_runs: frozenset[str]
    """The ids of the runs that began after this one had ended."""


def of_run(connection: Connection, run_key: str) -> RecordedWork:
    commits = [each for key in reversed(runs.lineage(connection, run_key)) for each in _commits(connection, key)]
    ended = [
        each for each in _events(connection, run_key, CallEnded, '{"type":"call_ended"%"branches":%') if each.model
    ]
    branches = {branch.name: (each, branch) for each in ended for branch in each.branches or ()}
    kept = list(_events(connection, run_key, TreesKept, '{"type":"trees_kept"%'))
    later = connection.rows(
        "SELECT later.run_id FROM runs AS later, runs AS own"
        " WHERE own.key = ? AND later.started_at > own.ended_at AND later.run_id <> own.run_id",
        run_key,
    )
    return RecordedWork(
        units.of_run(connection, run_key),
        commits,
        list(branches.values()),
        kept[-1].trees if kept else (),
        frozenset(run_id for (run_id,) in later),
    )


def _commits(connection: Connection, run_key: str) -> Iterator[MadeCommit]:
    queued = {
        each.call: each
        for kind in TAKES_TREE
        for each in _events(connection, run_key, CallQueued, f'{{"type":"call_queued"%"kind":"{kind}"%')
    }
    query = "SELECT number, outcome FROM calls WHERE run_key = ? AND (outcome LIKE ? OR outcome LIKE ?) ORDER BY number"
    for number, outcome in connection.rows(query, run_key, '%"commit":"%', '%"stored":{%') if queued else ():
        if number in queued and (commit := (results.read_outcome(connection, outcome).value or {}).get("commit")):
            yield MadeCommit(CallId(run_key, number), queued[number], commit)


def _events(connection: Connection, run_key: str, kind: type[T], pattern: str) -> Iterator[T]:
    query = "SELECT body FROM events WHERE run_key = ? AND body LIKE ? ORDER BY seq"
    return (decode(body, kind) for (body,) in connection.rows(query, run_key, pattern))
