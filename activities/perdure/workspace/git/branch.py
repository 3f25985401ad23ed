"""The run's branch, which is the user's to change.

git must not move a branch that is checked out, so merges land on a private ref, and the branch follows when it can. A
third ref marks where perdure last saw the branch, which tells a person's reset from a branch that lags behind.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import dropwhile

from perdure.model.calls import CallFailed
from perdure.workspace.git.merging import cherry_pick
from perdure.workspace.git.repository import GitError, Repository
from perdure.workspace.git.reverts import in_effect, reverts_in
from perdure.workspace.git.unit_commits import Commit, Migration, fingerprints_of, read_commits

_OPERATIONS = ("rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START")


@dataclass(frozen=True)
class Refs:
    """Where the branch's refs point. git moves them in this order, which is safe at any point of a crash."""

    public: str | None = None
    private: str | None = None
    seen: str | None = None
    root: str | None = None
    """Where the branch began, which may be before a later run's base commit."""
    identity: str | None = None
    """A commit whose message names the branch's migration: its id, and then its early runs."""
    upstream: str | None = None
    """The commit that the branch was last synced with."""


_FOLDERS = {
    "public": "heads",
    "private": "perdure/heads",
    "seen": "perdure/seen",
    "root": "perdure/roots",
    "identity": "perdure/migrations",
    "upstream": "perdure/upstreams",
}


@dataclass(frozen=True)
class RunBranch:
    repository: Repository
    name: str
    base: str
    new_migration: str
    """The id to give the branch's migration if it has none."""

    @property
    def ref(self) -> str:
        return self._ref("private")

    def tip(self) -> str:
        return self.follow().private or self.base

    def migration(self) -> Migration:
        if (refs := self.refs()).identity is None:
            return Migration(self.new_migration, self._early_runs(refs))
        name, *runs = read_commits(self.repository, "--no-walk", refs.identity)[0].message.splitlines()
        return Migration(name, frozenset(filter(None, runs)))

    def start(self) -> str:
        """Returns the commit at which the migration began."""
        refs = self.refs()
        return self.repository.git("rev-parse", f"{refs.identity}^") if refs.identity else refs.root or self.base

    def commits(self) -> list[Commit]:
        """Returns the commits since the branch began that have not been reverted, oldest first."""
        return in_effect(self.repository, self._history(self.follow()))

    def units(self) -> dict[str, list[Commit]]:
        commits = self.commits()
        return self.migration().units_in(commits)

    def lacking(self, commits: Collection[str]) -> set[str]:
        """Returns those of perdure's commits whose work has left the branch. A rebased one is still there."""
        if not commits:
            return set()
        present = self.commits()
        absent = set(commits) - {each.id for each in present} - {self.base, self.refs().root}
        fingerprints, listed = fingerprints_of(present), "".join(f"{commit}\n" for commit in absent)
        found = (
            read_commits(self.repository, "--no-walk", "--ignore-missing", "--stdin", stdin=listed) if absent else []
        )
        return absent - {old.id for old in found if old.fingerprints <= fingerprints}

    def advance(self, old: str, new: str) -> bool:
        """Moves the tip from `old` to `new`. Returns False if something else moved it first."""
        if ((refs := self.follow()).private or self.base) != old:
            return False
        started = replace(refs, root=refs.root or old)
        moved = replace(started, private=new, identity=refs.identity or self.identity(self.new_migration, started))
        return self.move(refs, moved if self.is_in_use() else replace(moved, public=new, seen=new))

    def publish(self) -> str | None:
        """Moves the branch to the tip, or puts it back if it was deleted. Returns a warning if it cannot be moved."""
        while (refs := self.follow()).private != refs.public and refs.private:
            if self.is_in_use():
                return f"{self.name} is checked out, so it was not moved. Bring it up to date: git merge --ff-only {self.ref}"
            self.move(refs, replace(refs, public=refs.private, seen=refs.private))
        return None

    def follow(self) -> Refs:
        """Takes in whatever a person has done to the branch, and returns the refs."""
        while (refs := self.refs()).public and refs.public != refs.seen:
            root = refs.root or self.base
            self.move(refs, replace(refs, private=self._on_top_of(refs.public, refs), seen=refs.public, root=root))
        return refs

    def displaced(self, run_id: str) -> list[str]:
        """Describes a run's merges that conflicted with a person's commit, and have not been done again since."""
        messages = []
        for ref in self.repository.git("for-each-ref", "--format=%(refname)", self._displaced).splitlines():
            [commit] = read_commits(self.repository, "--no-walk", ref)
            if self._was_redone(commit):
                self.repository.delete_ref(ref)
            elif any(mark.run_id == run_id for mark in commit.marks):
                messages.append(
                    f'"{commit.subject}" was merged while {self.name} was checked out, and conflicts with a commit '
                    f"that was made there. Resume the run to do it again, or take it: git cherry-pick {ref}"
                )
        return messages

    def drop(self, keys: Collection[str]) -> list[str]:
        """Rewrites the branch without some units, and keeps the old tip at a ref. Returns the keys that it had."""
        while True:
            old, migration = self.follow(), self.migration()
            history, line = self._history(old), self._history(old, "--first-parent")
            units = migration.units_in(in_effect(self.repository, history))
            if not (had := [key for key in units if key in keys]):
                return []
            dropped = {each.id for each in history if any(key in had for key in migration.keys_of(each))}
            for revert, targets in reverts_in(self.repository, history).items():
                dropped |= {revert} if targets <= dropped else set()
            tip = self._without(dropped, line)
            # A unit may have come in through a person's merge, or share a squashed commit with another.
            left = migration.units_in(in_effect(self.repository, self._history(replace(old, private=tip))))
            if tangled := left.keys() ^ (units.keys() - set(had)):
                raise CallFailed(
                    "drop_conflict", f"A merge or a squash ties {min(tangled)} to other work, so the units were kept."
                )
            if self.rewrite(old, replace(old, private=tip)):
                return had

    def rewrite(self, old: Refs, new: Refs) -> bool:
        """Replaces the branch's history. Returns False if something else moved the branch first."""
        self.check_not_in_use()
        self.repository.set_ref(self.ref_before(tip := old.private or self.base), tip)
        return self.move(old, replace(new, public=new.private, seen=new.private))

    def ref_before(self, tip: str) -> str:
        return f"refs/perdure/before/{self.name}/{tip}"

    def check_not_in_use(self) -> None:
        if self.is_in_use():
            raise CallFailed(
                "branch_checked_out",
                f"{self.name} is checked out, so it cannot be rewritten. Switch to another branch.",
            )

    def about(self, value_json: str | None) -> str:
        """Returns the JSON that describes the branch's migration, after replacing it if some is given."""
        git, ref = self.repository.git, f"refs/perdure/about/{self.migration().id}"
        if value_json is not None:
            self.repository.set_ref(ref, git("hash-object", "-w", "--stdin", stdin=value_json))
        return git("cat-file", "blob", ref, ok=(0, 128)) or "null"

    def identity(self, migration: str, refs: Refs) -> str:
        """Makes the commit that names a migration, which the commits of version 0.1 now on the branch belong to."""
        message = "\n".join([migration, "", *sorted(self._early_runs(refs)), ""])
        return self.repository.commit(f"{self.base}^{{tree}}", [refs.root or self.base], message, is_internal=True)

    def refs(self) -> Refs:
        names = {self._ref(field): field for field in _FOLDERS}
        rows = self.repository.git("for-each-ref", "--format=%(objectname) %(refname)", *names).splitlines()
        return Refs(**{names[ref]: target for target, _, ref in (row.partition(" ") for row in rows) if ref in names})

    def move(self, old: Refs, new: Refs) -> bool:
        """Moves the refs in one transaction. Returns False if any is not where `old` has it."""
        orders = []
        for field in _FOLDERS:
            self.repository.unlock(ref := self._ref(field))
            before, after = getattr(old, field) or "", getattr(new, field)
            verb = "verify" if (after or "") == before else "update" if after else "delete"
            orders.append(" ".join([verb, ref, *([after] if verb == "update" else []), before]))
        try:
            self.repository.git("update-ref", "-m", "perdure", "--stdin", stdin="\n".join([*orders, ""]))
        except GitError:
            if self.refs() == old:
                raise
            return False
        return True

    def is_in_use(self) -> bool:
        """Whether a checkout has the branch, also in the middle of a rebase or a bisection."""
        public, common = self._ref("public"), self.repository.common_dir
        states = (folder / name for folder in (common, *common.glob("worktrees/*")) for name in _OPERATIONS)
        is_operated_on = any(
            file.is_file() and file.read_text(errors="replace").strip() in (public, self.name) for file in states
        )
        return is_operated_on or bool(self.repository.git("for-each-ref", "--format=%(worktreepath)", public))

    def has_pointed_to(self, commit: str) -> bool:
        return commit in self.repository.git("rev-list", "--walk-reflogs", self._ref("public"), "--").split()

    def _history(self, refs: Refs, *options: str) -> list[Commit]:
        return (
            read_commits(self.repository, *options, refs.private, f"^{refs.root or self.base}") if refs.private else []
        )

    def _early_runs(self, refs: Refs) -> frozenset[str]:
        marks = (mark for commit in self._history(refs, "--first-parent") for mark in commit.marks)
        return frozenset(mark.run_id for mark in marks if mark.migration is None)

    def _was_redone(self, displaced: Commit) -> bool:
        """Whether the branch has a commit for the same unit, other than one that the displaced commit followed."""
        before, units = fingerprints_of(self._history(replace(self.refs(), private=displaced.parents[0]))), self.units()
        commits = (commit for key in self.migration().keys_of(displaced) for commit in units.get(key, ()))
        return not fingerprints_of(commits) <= before

    def _without(self, dropped: Collection[str], line: list[Commit]) -> str:
        """Returns the tip of a copy of a line of commits that leaves some out."""
        if not (rest := list(dropwhile(lambda commit: commit.id not in dropped, line))):
            return line[-1].id
        tip = rest[0].parents[0]
        for commit in (each for each in rest if each.id not in dropped):
            if (copy := cherry_pick(self.repository, commit, tip)) is None:
                raise CallFailed("drop_conflict", f'"{commit.subject}" builds on those units, so they were kept.')
            tip = copy
        return tip

    def _on_top_of(self, public: str, refs: Refs) -> str:
        """Returns the branch with the merges that it has yet to get."""
        if refs.private is None or refs.private == refs.seen or self.has_pointed_to(refs.private):
            return public
        published = [f"^{each}" for each in (public, refs.seen, refs.root) if each]
        taken = fingerprints_of(read_commits(self.repository, public, f"^{refs.private}"))
        for commit in read_commits(self.repository, "--first-parent", refs.private, *published):
            if commit.fingerprints <= taken:
                continue
            if (copy := cherry_pick(self.repository, commit, public)) is None:
                self.repository.set_ref(f"{self._displaced}/{commit.id}", commit.id)
            public = copy or public
        return public

    @property
    def _displaced(self) -> str:
        return f"refs/perdure/displaced/{self.name}"

    def _ref(self, field: str) -> str:
        return f"refs/{_FOLDERS[field]}/{self.name}"
