"""The unit commits that a sync has taken off the branch. A ref keeps each, with the reason."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from perdure.workspace.git.branch import RunBranch
from perdure.workspace.git.unit_commits import Commit, fingerprints_of, read_commits


@dataclass(frozen=True)
class Stale:
    commit: Commit
    why: str
    """Either "conflict" or "check"."""
    detail: str


class StaleUnits:
    def __init__(self, branch: RunBranch) -> None:
        self._repository, self._migration = branch.repository, branch.migration()
        self._refs = f"refs/perdure/stale/{self._migration.id}"

    def add(self, stale: Stale) -> None:
        reason, commit = json.dumps([stale.why, stale.detail]), stale.commit
        record = self._repository.commit(commit.content, [commit.id], f"{reason}\n", is_internal=True)
        self._repository.set_ref(f"{self._refs}/{min(commit.fingerprints)}", record)

    def with_successors(self, history: Sequence[Commit]) -> list[tuple[str, Stale, Commit | None]]:
        """Returns each stale commit's key, with the first commit in `history` that has done its unit again."""
        if not (records := self._read(self._repository.git("for-each-ref", "--format=%(objectname)", self._refs))):
            return []
        olds = {commit.id: commit for commit in self._read("\n".join(record.parents[0] for record in records))}
        present, units = fingerprints_of(history), self._migration.units_in(history)
        found = []
        for record in sorted(records, key=lambda each: olds[each.parents[0]].written_at):
            old = olds[record.parents[0]]
            for key in () if old.fingerprints <= present else self._migration.keys_of(old):
                later = (commit for commit in units.get(key, ()) if commit.written_at >= record.made_at)
                found.append((key, Stale(old, *json.loads(record.message)), next(later, None)))
        return found

    def _read(self, commits: str) -> list[Commit]:
        return read_commits(self._repository, "--no-walk", "--stdin", stdin=f"{commits}\n") if commits else []
