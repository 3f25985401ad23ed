"""Decides which commits are a run's changes.

A sync or a person may have rebased, reverted or squashed a merge since it was recorded, so the branch is asked first.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from perdure.common.values import digest
from perdure.model.changes import Change
from perdure.model.plan import Plan
from perdure.store.changes import MadeCommit, RecordedWork
from perdure.workspace.git.unit_commits import Commit, Mark, Migration

_ON_BRANCH = ("merged", "delivered", "landed")
_NO_MIGRATION = Migration("", frozenset())


@dataclass(frozen=True)
class BranchState:
    """The run's branch as it is now."""

    migration: Migration = _NO_MIGRATION
    commits: list[Commit] = field(default_factory=list)
    exists: bool = False
    recorded: dict[str, Commit] = field(default_factory=dict)
    """The recorded merges that the repository still has."""


def changes_of(plan: Plan, work: RecordedWork, branch: BranchState) -> list[Change]:
    """Returns the changes without their content. One that has no commit has a ref, or is lost."""
    merges = list(_merges(plan, work, branch))
    # A worktree from an attempt that failed stays in the chain after its unit has been done again.
    redone = {each.unit for each in merges if each.merged} & {
        each.key for each in work.units if each.state in _ON_BRANCH
    }
    return [
        *merges,
        *(
            Change("commit", each.queued.label, each.queued.unit, commit=each.commit, call=_own_call(plan, each))
            for each in work.commits
            if each.queued.kind == "commit"
        ),
        *(Change("branch", end.label, commit=each.commit, ref=each.name, call=end.call) for end, each in work.branches),
        *(
            Change("worktree", each.key or each.ref.rpartition("/")[2], each.key, ref=each.ref)
            for each in work.trees
            if each.key not in redone
        ),
    ]


def _merges(plan: Plan, work: RecordedWork, branch: BranchState) -> Iterator[Change]:
    made = {
        digest((each.call.run_key, each.call.number))[:12]: each for each in work.commits if each.queued.kind == "merge"
    }
    by_commit = {each.commit: merge for merge, each in reversed(made.items())}
    units = {unit.key: unit for unit in work.units}
    found_keys, found_merges = set[str | None](), set[str | None]()

    def merge_of(mark: Mark, commit: Commit) -> str | None:
        return mark.merge or by_commit.get(commit.id)  # version 0.1 gave merges no id

    def is_own(mark: Mark, commit: Commit) -> bool:
        is_reported = mark.key in units and branch.migration.owns(mark) and mark.run_id not in work.later_runs
        return is_reported or merge_of(mark, commit) in made

    for commit in branch.commits:
        if marks := [mark for mark in commit.marks if is_own(mark, commit)]:
            found_keys.update(mark.key for mark in marks)
            found_merges.update(merge_of(mark, commit) for mark in marks)
            # A squash has the work of several units, which the recorded commits still tell apart.
            parts = [made[merge].commit for mark in marks if (merge := merge_of(mark, commit)) in made]
            is_split = len(commit.marks) > 1 and len(parts) == len(marks) and set(parts) <= branch.recorded.keys()
            for mark, source in zip(marks, parts if is_split else [commit.landed or commit.id], strict=False):
                notes = [
                    f"Merged by {mark.run_id}." * (mark.run_id != plan.run_id),
                    "It has landed upstream." * bool(commit.landed),
                    "This commit holds other units too." * (len(commit.marks) > 1 and not is_split),
                ]
                note = " ".join(filter(None, notes)) or None
                if mark.key is None:
                    keyless = made[merge_of(mark, commit) or ""]
                    yield Change(
                        "merge", keyless.queued.label, None, True, source, note=note, call=_own_call(plan, keyless)
                    )
                else:
                    yield Change("merge", mark.key, mark.key, True, source, note=note)

    last, absent = {each.queued.unit: merge for merge, each in made.items()}, set[tuple[str | None, str]]()
    note = "It is no longer on the branch." if branch.exists else None
    for merge, each in made.items():
        key, is_empty = each.queued.unit, _made_nothing(merge, branch.recorded.get(each.commit))
        if key is None:
            is_listed = not (merge in found_merges or is_empty)
        elif key in found_keys or (key in units and units[key].commit is None):
            is_listed = False
        else:  # without the branch, nothing shows that a later merge has replaced an earlier one
            is_listed = merge == last[key] or not (branch.exists or is_empty)
        if is_listed and (key, each.commit) not in absent:
            absent.add((key, each.commit))
            call = _own_call(plan, each)
            yield Change("merge", key or each.queued.label, key, not note, each.commit, note=note, call=call)
    found_keys.update(key for key, _ in absent)
    for unit in work.units:
        if unit.key not in found_keys and unit.state in _ON_BRANCH:
            # The script may name a commit that it made by other means than a merge.
            yield Change("merge", unit.key, unit.key, True, unit.commit)


def _own_call(plan: Plan, made: MadeCommit) -> int | None:
    return made.call.number if made.call.run_key == plan.key and made.queued.unit is None else None


def _made_nothing(merge: str, commit: Commit | None) -> bool:
    """Whether a merge had no changes. It then returned the tip that it found, which is another's commit."""
    return commit is not None and not any(mark.merge in (merge, None) for mark in commit.marks)
