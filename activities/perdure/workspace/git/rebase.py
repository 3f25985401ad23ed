"""Copies the run's branch onto a commit of its upstream, without touching any file or moving any ref."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import dropwhile

from perdure.model.calls import CallFailed
from perdure.workspace.git.branch import RunBranch
from perdure.workspace.git.merging import Merged, apply_change, merge_commits
from perdure.workspace.git.reverts import exact_reverts_in, without_reverted
from perdure.workspace.git.stale_units import Stale, StaleUnits
from perdure.workspace.git.unit_commits import Commit, fingerprints_of, read_commits, with_trailer
from perdure.workspace.git.upstream import Landings, change_ids


@dataclass(frozen=True)
class Step:
    """What became of one commit."""

    commit: Commit
    head: str
    content: str
    has_landed: bool = False
    conflict: Merged | None = None


@dataclass
class Stack:
    head: str
    changes: list[Step] = field(default_factory=list)
    """The steps that change files."""
    landed: list[Commit] = field(default_factory=list)
    stale: dict[str, Stale] = field(default_factory=dict)
    is_merge: bool = False


class Rebase:
    def __init__(self, branch: RunBranch, upstream: str, revision: str) -> None:
        """`revision` is the upstream's name, whose reflog tells its former commits from a person's."""
        self.upstream, self.refs, self.migration = upstream, branch.follow(), branch.migration()
        self._repository, self.landings = branch.repository, Landings(branch, upstream)
        self.tip, self._root = self.refs.private or branch.base, self.refs.root or branch.base
        fork = self._repository.git("merge-base", "--fork-point", revision, self.tip, ok=(0, 1, 128))
        self._former = [each for each in (self.refs.upstream, fork) if each]
        self._history = read_commits(self._repository, self.tip, f"^{self._root}")
        self._stale = StaleUnits(branch).with_successors(self._history)
        self._steps: dict[tuple[str, str], Step] = {}

    @cached_property
    def previous(self) -> str:
        """Returns the commit of the upstream that the branch is based on now."""
        commit = self._repository.git("merge-base", self.tip, self.upstream, *self._former, ok=(0, 1))
        if not commit:
            raise CallFailed("no_upstream", "The upstream shares no history with the branch. Give one that does.")
        return commit

    @cached_property
    def commits(self) -> list[Commit]:
        """Returns the branch's own commits, oldest first. They include units that the upstream's history has too."""
        others = ["--not", self.upstream, self.previous, *self._former]
        unshared = read_commits(self._repository, self.tip, *others)
        own, ids = fingerprints_of(unshared), {commit.id for commit in unshared}
        # A person may have merged the branch into the upstream, and then undone that.
        not_upstream = read_commits(self._repository, "--first-parent", self.tip, "--not", self.upstream, self._root)
        ours = {
            each.id for each in dropwhile(lambda each: each.parts or not self.migration.keys_of(each), not_upstream)
        }
        shared = [
            each for each in self._history if each.id not in ids and (each.id in ours or self.migration.keys_of(each))
        ]
        line = read_commits(self._repository, "--first-parent", self.tip, *others)
        return [*(each for each in shared if not each.fingerprints <= own), *line]

    @cached_property
    def effective(self) -> list[Commit]:
        """Returns the commits that are no reverts, have not been reverted, and do not just merge the upstream."""
        return [each for each in without_reverted(self.commits, self._reverts) if not self._merges_upstream(each)]

    def replaced_by(self, commit: Commit) -> set[str]:
        """Returns the changes of the stale commits whose unit this one has done again."""
        return {self.change_of(stale.commit) for _, stale, successor in self._stale if successor == commit}

    def change_of(self, commit: Commit) -> str:
        return self._changes[self.original_of(commit).id]

    def original_of(self, commit: Commit) -> Commit:
        """Returns the commit that has the change, which for a landed unit is no longer on the branch."""
        return self._originals.get(commit.landed or "", commit)

    def is_known_landed(self, commit: Commit) -> bool:
        """Whether trailers say that the upstream has a change. If it was rewritten, it may have lost what it had."""
        if commit.landed and not self._was_rewritten:
            return True
        return self.landings.has(commit, {self.change_of(commit), *self.replaced_by(commit)})

    def stack(self, rejected: Mapping[str, Stale]) -> Stack:
        """Copies the commits, apart from the rejected ones and those that conflict. A unit goes or stays as a whole."""
        if by_hand := next(filter(self._is_merged_by_hand, self.commits), None):
            return self._merge(by_hand)
        rejected, effective = dict(rejected), {each.id for each in self.effective}
        while True:
            stack = self._copy(rejected)
            stack.stale = {each: stale for each, stale in stack.stale.items() if each in effective}
            reasons = {key: stale for stale in stack.stale.values() for key in self.migration.keys_of(stale.commit)}
            orphans = {
                step.commit.id: replace(reasons[key], commit=step.commit)
                for step in stack.changes
                for key in reasons.keys() & self.migration.keys_of(step.commit)
            }
            if not orphans:
                return stack
            rejected |= orphans

    def _copy(self, rejected: Mapping[str, Stale]) -> Stack:
        stack, content = Stack(self.upstream), self._repository.git("rev-parse", f"{self.upstream}^{{tree}}")
        left_out: set[str] = set()
        for commit in self.commits:
            if self._merges_upstream(commit) or self._reverts.get(commit.id, {commit.id}) <= left_out:
                left_out.add(commit.id)
                continue
            if (commit.id, stack.head) not in self._steps and commit.id not in rejected:
                self._steps[commit.id, stack.head] = self._step(commit, stack.head, content)
            step = self._steps.get((commit.id, stack.head))
            if commit.id in rejected or step is None or step.conflict:
                stack.stale[commit.id] = rejected.get(commit.id) or self._conflict(commit, step)
                left_out.add(commit.id)
                continue
            stack.changes += [step] if step.content != content else []
            stack.landed += [commit] if step.has_landed else []
            stack.head, content = step.head, step.content
        return stack

    def _conflict(self, commit: Commit, step: Step | None) -> Stale:
        files = ", ".join(step.conflict.conflicts) if step and step.conflict else ""
        if not self.migration.keys_of(commit):
            raise in_the_way(commit, f"conflicts with the upstream in {files}")
        return Stale(commit, "conflict", f"It conflicts in {files}.")

    def _step(self, commit: Commit, head: str, content: str) -> Step:
        if self.is_known_landed(commit):
            return self._landed(commit, head, content)
        source = self.original_of(commit)
        if not source.parents:
            raise in_the_way(commit, "has no parent")
        if source.content == self._repository.git("rev-parse", f"{source.parents[0]}^{{tree}}"):
            return Step(commit, self._commit(source, head, content), content)  # a unit that needed no change
        merged = apply_change(self._repository, head, source.parents[0], source.id)
        if merged.conflicts and not self.landings.took(source, {self.change_of(commit), *self.replaced_by(commit)}):
            return Step(commit, head, content, conflict=merged)
        if merged.conflicts or merged.content == content:
            return self._landed(commit, head, content)
        return Step(commit, self._commit(source, head, merged.content), merged.content)

    def _landed(self, commit: Commit, head: str, content: str) -> Step:
        """A unit that has landed keeps an empty commit, since that is how it is known to be done."""
        if not self.migration.keys_of(commit):
            return Step(commit, head, content, has_landed=True)
        message = commit.message if commit.landed else with_trailer(commit.message, "Landed", commit.id)
        if commit.landed and commit.parents == (head,):
            return Step(commit, commit.id, content, has_landed=True)
        return Step(commit, self._repository.commit(content, [head], message, author=commit.author), content, True)

    def _commit(self, commit: Commit, head: str, content: str) -> str:
        if commit.parents[0] == head:
            return commit.id
        return self._repository.commit(content, [head, *commit.parents[1:]], commit.message, author=commit.author)

    def _merge(self, by_hand: Commit) -> Stack:
        """A copy would lose what a person did in a merge of the upstream, so such a branch is merged and not copied."""
        landed = [commit for commit in self.effective if self.is_known_landed(commit)]
        if self._repository.is_ancestor(self.upstream, self.tip):
            return Stack(self.tip, landed=landed, is_merge=True)
        if (merged := merge_commits(self._repository, self.tip, self.upstream)).conflicts:
            raise in_the_way(by_hand, f"has changes of its own, and the branch conflicts in {merged.conflicts[0]}")
        head = self._repository.commit(merged.content, [self.tip, self.upstream], "Merge the upstream\n")
        return Stack(head, [Step(by_hand, head, merged.content)], landed, is_merge=True)

    def _merges_upstream(self, commit: Commit) -> bool:
        others = ["--not", self.upstream, *self._former, "--"]
        return bool(commit.parents[1:]) and not self._repository.git("rev-list", "-1", *commit.parents[1:], *others)

    def _is_merged_by_hand(self, commit: Commit) -> bool:
        return self._merges_upstream(commit) and (
            len(commit.parents) > 2 or merge_commits(self._repository, *commit.parents).content != commit.content
        )

    @cached_property
    def _reverts(self) -> dict[str, set[str]]:
        return exact_reverts_in(self._repository, self.commits)

    @cached_property
    def _originals(self) -> dict[str, Commit]:
        listed = "".join(f"{commit.landed}\n" for commit in self._all if commit.landed)
        options = "--no-walk", "--ignore-missing", "--stdin"
        return {each.id: each for each in read_commits(self._repository, *options, stdin=listed)} if listed else {}

    @cached_property
    def _changes(self) -> dict[str, str]:
        return change_ids(self._repository, [*map(self.original_of, self._all)])

    @property
    def _all(self) -> list[Commit]:
        return [*self.commits, *(stale.commit for _, stale, _ in self._stale)]

    @cached_property
    def _was_rewritten(self) -> bool:
        return not self._repository.is_ancestor(self.refs.upstream or self.previous, self.upstream)


def in_the_way(commit: Commit, why: str) -> CallFailed:
    """Returns the failure for a person's commit, which a sync never drops."""
    return CallFailed(
        "sync_conflict",
        f'{commit.author[0]}\'s commit {commit.id[:12]}, "{commit.subject}", {why}.\n'
        "The branch was not moved. Rebase it or merge the upstream into it yourself.",
    )
