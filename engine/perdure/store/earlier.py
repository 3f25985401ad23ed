"""Reads the results that a resumed run can reuse from earlier runs. It needs nothing from Temporal."""

from dataclasses import dataclass, field, replace

import msgspec

from perdure.common.values import Json, decode
from perdure.model.calls import TAKES_TREE, CallId, Earlier, Outcome
from perdure.model.entries import MergeVerdict
from perdure.model.events import CallEnded, CallQueued, Checkpointed, ScriptRestarted, TimerFired, UnitChanged
from perdure.model.units import UNFINISHED_STATES
from perdure.store import calls, continuation, events, results, runs
from perdure.store.connection import Connection


@dataclass
class Inheritance:
    """What the runs of a chain leave to a resume, apart from their calls' results."""

    merges: set[tuple[str, str]] = field(default_factory=set)
    """The name of each worktree that was merged, with its commit."""
    failed_trees: set[str] = field(default_factory=set)
    """The worktrees of the units that ended as failed or blocked."""
    checkpoint: Json = None
    continuations: int = 0


@dataclass
class _Log:
    """What one run's events say. The calls before its last `continueWith` are left out."""

    records: list[Earlier] = field(default_factory=list)
    """In event order. Calls that never reported back come last."""
    queued: dict[int, CallQueued] = field(default_factory=dict)
    unit_states: dict[str | None, str] = field(default_factory=dict)
    unit_trees: set[tuple[str, str]] = field(default_factory=set)
    continuations: int = 0
    checkpoint: Json = None
    merges: list[tuple[CallQueued, str | None]] = field(default_factory=list)
    """Each call that has released its worktree: a merge that landed, or a commit."""


def load(connection: Connection, run_key: str) -> tuple[Earlier, ...]:
    """Returns the calls and timers of a run and of the runs that it resumed. Large results are left in the store.

    A run that ended early passes on the calls that it never reached, unless it changed files that they saw.
    """
    reader = _Reader(connection)
    records: dict[str, Earlier] = {}
    changed, merged = set[str](), set[str | None]()
    for key in runs.lineage(connection, run_key):
        log = reader.log(key)
        queued = log.queued
        stale = {each.identity for each in queued.values() if each.files in changed and not each.final}
        for record in log.records:
            if record.identity not in stale:
                records.setdefault(record.identity, record)
        writers = (number for number, (_, outcome) in reader.rows(key).items() if outcome and outcome.wrote)
        changed |= {(number in queued and queued[number].files) or "workspace" for number in writers}
        last_merges = {each.files: each.call for each, _ in log.merges}
        diffs = (each for each in queued.values() if each.kind == "diff")
        merged |= {each.identity for each, _ in log.merges}
        merged |= {each.identity for each in diffs if each.call < last_merges.get(each.files, 0)}
        if log.continuations:
            break
    return tuple(replace(each, was_merged=True) if each.identity in merged else each for each in records.values())


def inheritance(connection: Connection, run_key: str) -> Inheritance:
    reader, found = _Reader(connection), Inheritance()
    for log in map(reader.log, reversed(runs.lineage(connection, run_key))):
        merges = {(each.files, commit) for each, commit in log.merges if each.kind == "merge" and each.files and commit}
        found.merges = merges if log.continuations else found.merges | merges
        found.failed_trees |= {tree for unit, tree in log.unit_trees if log.unit_states.get(unit) in UNFINISHED_STATES}
        found.continuations += log.continuations
        found.checkpoint = found.checkpoint if log.checkpoint is None else log.checkpoint
    return found


class _Reader:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._rows: dict[str, dict[int, tuple[str, Outcome | None]]] = {}

    def rows(self, run_key: str) -> dict[int, tuple[str, Outcome | None]]:
        """Returns the identity and outcome of each call that a worker started."""
        if run_key not in self._rows:
            query = "SELECT number, identity, outcome FROM calls WHERE run_key = ? AND number > ? ORDER BY number"
            restart = events.last_restart(self._connection, run_key)
            self._rows[run_key] = rows = {
                number: (identity, decode(outcome, Outcome) if outcome else None)
                for number, identity, outcome in self._connection.rows(query, run_key, restart.calls if restart else 0)
                if identity
            }
            for number in continuation.pending_restarts(self._connection, run_key) & rows.keys():
                identity, outcome = rows[number]  # which is of the attempt that was thrown away
                rows[number] = identity, outcome and msgspec.structs.replace(outcome, status="cancelled")
        return self._rows[run_key]

    def log(self, run_key: str) -> _Log:
        log = _Log()
        queued, settled = log.queued, log.records
        identities: dict[int, str] = {}
        restart = events.last_restart(self._connection, run_key)
        for event in events.all_after(self._connection, run_key):
            if isinstance(event, CallQueued) and event.unit is not None and event.files:
                log.unit_trees.add((event.unit, event.files))
            match event:
                case UnitChanged(key, state):
                    log.unit_states[key] = state
                case Checkpointed(value):
                    log.checkpoint = value
                case ScriptRestarted(catching_up=False):
                    log.continuations += 1
                case _ if restart and event.seq < restart.seq:
                    pass
                case TimerFired(identity):
                    settled.append(Earlier(identity))
                case CallQueued(identity=str(identity)):
                    queued[event.call], identities[event.call] = event, identity
                case CallEnded(status="skipped") if event.call in queued:
                    settled.append(Earlier(identities[event.call], outcome=Outcome("skipped")))
                case CallEnded(answer={"value": value}):
                    settled.append(Earlier(identities[event.call], outcome=Outcome("succeeded", value)))
                case CallEnded(source=CallId() as source):
                    settled.append(self._stored(source))
                case CallEnded() if event.call in self.rows(run_key):
                    settled.append(self._stored(CallId(run_key, event.call)))
        started = [self._stored(CallId(run_key, number)) for number in self.rows(run_key)]
        sources = [event.why_live.continues for event in queued.values() if event.why_live]
        continued = [self._stored(source) for source in sources if source]
        settled += [*started, *continued]
        by_identity = {record.identity: record for record in reversed(settled) if record.source}
        for each in queued.values():
            value = self._verdict(by_identity.get(each.identity or "")) if each.kind in TAKES_TREE else None
            if value and value.get("merged", True):
                log.merges.append((each, value["commit"]))
        return log

    def _verdict(self, merge: Earlier | None) -> Json:
        """Returns a merge's result, even if it was cut off before it could report it."""
        if merge is None or merge.source is None:
            return None
        if merge.outcome and merge.outcome.status == "succeeded":
            return results.whole(self._connection, merge.outcome).value
        entries = calls.transcript_of(self._connection, merge.source)
        return next((entry.value for entry in reversed(entries) if isinstance(entry, MergeVerdict)), None)

    def _stored(self, source: CallId) -> Earlier:
        identity, outcome = self.rows(source.run_key)[source.number]
        return Earlier(identity, source, outcome)
