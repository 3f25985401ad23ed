"""Relates a run's units, calls and changes, and decides which of them matter most when the page cannot hold all."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from perdure.client.report.causes import grouped, pattern_of
from perdure.client.report.strays import strays_in
from perdure.model.changes import Change, FileChange, RunDiff
from perdure.model.units import UNFINISHED_STATES, UNIT_STATES, Unit
from perdure.views.roster import CallInfo

T = TypeVar("T")

MOST_UNITS, MOST_CALLS, MOST_OTHER_CHANGES = 5000, 15_000, 1000
Rank = tuple[int, int]
_ORDINARY: Rank = (1, 0)


class Outline:
    def __init__(self, units: Sequence[Unit], calls: Sequence[CallInfo], diff: RunDiff, workspace: str) -> None:
        self.units, self.calls, self.diff = {unit.key: unit for unit in units}, calls, diff
        self.calls_of = _by(calls, lambda call: call.unit)
        self.changes_of = _by(diff.changes, lambda change: change.unit if change.unit in self.units else None)
        self.strays = strays_in(self.changes_of, workspace)
        self.unit_causes = grouped(
            units, lambda unit: unit.state in UNFINISHED_STATES and (unit.state, pattern_of(unit.note or "", unit.key))
        )
        self.call_causes = grouped(
            calls,
            lambda call: call.failure and (call.failure.code, pattern_of(call.failure.message, call.unit)),
        )
        self.problems = grouped(calls, lambda call: call.problem)

        # The first of every cause comes before the second of any, so that a common cause cannot crowd out a rare one.
        groups = [[unit.key for unit in group] for group in self.unit_causes] + [[*self.strays.by_unit]]
        self._unit_ranks: dict[str | None, Rank] = {key: (0, at) for keys in groups for at, key in enumerate(keys)}
        self._call_ranks = {call.call: (0, at) for group in self.call_causes for at, call in enumerate(group)}

        listed = {unit.key for unit in sorted(units, key=self._rank_of_unit)[:MOST_UNITS]}
        self.unit_ids = {unit.key: number for number, unit in enumerate(units, 1) if unit.key in listed}
        """The number in the anchor of each unit that the page lists."""
        self.urgent_calls = sorted(calls, key=self._rank_of_call)[:MOST_CALLS]
        """The calls that the page lists, the most important first."""
        self.listed_calls = {call.call for call in self.urgent_calls}
        self.other_changes = [change for change in diff.changes if change.unit not in self.units]
        self._change_ids = {
            each.call or each.label: at for at, each in enumerate(self.other_changes[:MOST_OTHER_CHANGES], 1)
        }
        self._calls_by_number = {call.call: [call] for call in calls}
        shown = [change for key in self.unit_ids for change in self.changes_of.get(key, ())]
        self.urgent_changes = sorted(
            shown + self.other_changes[:MOST_OTHER_CHANGES], key=lambda each: self._unit_ranks.get(each.unit, _ORDINARY)
        )
        """The changes that the page lists, the most important first."""

    def units_by_state(self) -> dict[str, list[Unit]]:
        found = _by(self.units.values(), lambda unit: unit.state)
        return {state: found[state] for state in (*UNFINISHED_STATES, *UNIT_STATES[1:], "todo") if state in found}

    def calls_behind(self, change: Change) -> list[CallInfo]:
        """Returns the calls of a change that is no unit's. One that no single call made is named after its worktree."""
        return self._calls_by_number.get(change.call, []) if change.call else self.calls_of.get(change.label, [])

    def change_id_of(self, call: CallInfo) -> int | None:
        return self._change_ids.get(call.unit or call.call)

    def stray_files(self) -> list[list[tuple[Change, FileChange]]]:
        """Returns each file that was strayed to with the changes that did it, the merged ones first."""
        found = (
            (change, file)
            for key, files in self.strays.by_unit.items()
            for change in self.changes_of[key]
            for file in change.files
            if file in files
        )
        groups = grouped(found, lambda each: (each[0].merged, each[1].path, each[1].status))
        return sorted(groups, key=lambda group: (not group[0][0].merged, -len(group), group[0][1].path))

    def _rank_of_unit(self, unit: Unit) -> Rank:
        return self._unit_ranks.get(unit.key, _ORDINARY if unit.key in self.changes_of else (2, 0))

    def _rank_of_call(self, call: CallInfo) -> Rank:
        ordinary = 1 if call.kind in ("agent", "ask") else 2 if call.problem else 3
        return min(self._call_ranks.get(call.call, (ordinary, 0)), self._unit_ranks.get(call.unit, (ordinary, 0)))


def _by(items: Iterable[T], key_of: Callable[[T], str | None]) -> dict[str, list[T]]:
    found = defaultdict(list)
    for item in items:
        if (key := key_of(item)) is not None:
            found[key].append(item)
    return dict(found)
