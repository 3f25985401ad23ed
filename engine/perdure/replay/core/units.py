"""Tracks where each unit stands, and what the calls in its worktrees have cost."""

from collections.abc import Iterable
from dataclasses import replace

from perdure.common.values import JsonObject
from perdure.model.calls import Outcome, Task
from perdure.model.events import UnitChanged
from perdure.model.units import UnitState
from perdure.replay.core.outbox import Outbox
from perdure.replay.core.totals import UnitTally


class Units:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._tallies, self._seen_on_branch = outbox.totals.units, outbox.totals.seen_on_branch

    def report(self, request: JsonObject) -> None:
        """Takes a request from `perdure.unit()`, which the prelude has checked."""
        tally = self._tallies.setdefault(request["key"], UnitTally())
        known = replace(tally)
        before, tally.state, tally.note = tally.state, request["state"], request.get("note")
        holds_commit = tally.state in ("merged", "unchanged", "delivered", "landed")
        tally.commit = (request.get("commit") or tally.commit) if holds_commit else None
        if (
            tally != known or not self._outbox.totals.continuations
        ):  # a script that starts afresh reports them all again
            self._emit(request["key"], tally, before)

    def note_call(self, key: str, task: Task, outcome: Outcome, *, is_attempt: bool, is_live: bool) -> None:
        tally = self._tallies.setdefault(key, UnitTally())
        if task.kind == "merge" and outcome.value and outcome.value["merged"]:
            tally.commit = outcome.value.get("commit")
            self._seen_on_branch.add(key)
        elif task.kind == "agent" and is_live:
            tally.attempts += is_attempt
            tally.cost_usd = round(tally.cost_usd + outcome.usage.cost_usd, 9)
        else:
            return
        self._emit(key, tally, tally.state)

    def note_on_branch(self, keys: Iterable[str]) -> None:
        self._seen_on_branch.update(keys)

    def compare_with_branch(self, keys: Iterable[str]) -> None:
        """Fails the units that have left the branch since the script saw them there. Call it as the run ends."""
        gone = self._seen_on_branch.difference(keys)
        for key, tally in self._tallies.items():
            if key in gone and tally.state == "merged":
                self.report({"key": key, "state": "failed", "note": "It was merged, and has since left the branch."})

    def _emit(self, key: str, tally: UnitTally, before: UnitState | None) -> None:
        if tally.state:
            self._outbox.emit(
                UnitChanged(key, tally.state, before, tally.note, tally.attempts, tally.cost_usd, tally.commit)
            )
