"""The worktrees of `perdure.worktree()`: created at first use, released once merged, archived when a run ends."""

import json
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from filelock import AsyncFileLock

from perdure.common.threads import in_thread
from perdure.common.values import JsonObject
from perdure.model.calls import SCRATCH_PREFIX, Argv, CallFailed, TreeSpec, command_in_words
from perdure.model.commands import ArchivedTrees
from perdure.model.summary import KeptTree
from perdure.store import trees
from perdure.store.database import Store
from perdure.store.trees import KnownTree
from perdure.workspace.call_context import CallContext
from perdure.workspace.git.branch import RunBranch
from perdure.workspace.git.clones import Clone
from perdure.workspace.git.pins import unpin
from perdure.workspace.git.repository import GitError
from perdure.workspace.git.snapshots import Snapshot
from perdure.workspace.git.tree_work import take_snapshot
from perdure.workspace.git.trees import Notes, Tree
from perdure.workspace.isolation import publish_work
from perdure.workspace.run_workspace import RunWorkspace, branch_of, failing_as
from perdure.workspace.sandbox.shell import Shell

_SETUP_SECONDS = 3600


class Worktrees:
    def __init__(self, workspace: RunWorkspace, store: Store) -> None:
        self.workspace, self.store = workspace, store
        self._refs = f"refs/perdure/trees/{workspace.plan.chain[-12:]}"

    @property
    def branch(self) -> RunBranch:
        return branch_of(self.workspace.plan, self.workspace.repository, self.workspace.base_commit)

    async def open(self, spec: TreeSpec, context: CallContext) -> Tree:
        tree = self.workspace.tree(spec.name)
        if not tree.exists:
            self.workspace.trees_folder.mkdir(parents=True, exist_ok=True)
            async with AsyncFileLock(f"{tree.folder}.lock"):
                if not tree.exists:
                    await self._create(tree, spec, context)
        return tree

    async def _create(self, tree: Tree, spec: TreeSpec, context: CallContext) -> None:
        chain, is_scratch = self.workspace.plan.chain, spec.name.startswith(SCRATCH_PREFIX)
        known = await self.store.read(trees.named, chain, spec.name)
        if known and known.is_lost(await in_thread(self.archived)):
            raise CallFailed(
                "worktree_lost",
                f"The worktree of {spec.key or 'this call'} was made in {known.home}, and this worker does not have it. "
                "Resume the run to do its calls again in a new one.",
            )
        notes = await in_thread(self._make, tree, spec, known.base if known else None)
        await self.set_up(tree, spec.setup, context)
        tree.write_notes(notes)
        if not is_scratch:
            made = KnownTree(spec.name, self.workspace.paths.home_name, notes.base, "folder")
            await self.store.write(trees.add, chain, made)

    async def shell(
        self, spec: TreeSpec | None, context: CallContext, *, read_only: bool = False, for_agent: bool = False
    ) -> Shell:
        """Returns a shell in the worktree, or in the workspace if `spec` is None."""
        with failing_as("worktree_failed"):
            tree = await self.open(spec, context) if spec else None
        return await self.workspace.shell(context, tree, read_only=read_only, for_agent=for_agent)

    async def diff(self, spec: TreeSpec, context: CallContext) -> JsonObject:
        """Returns what a worktree's files change from its base, which is what a merge would take."""
        tree = await self.open(spec, context)
        async with AsyncFileLock(f"{tree.folder}.lock"):
            return await in_thread(self._diff, tree)

    def _diff(self, tree: Tree) -> JsonObject:
        changes = self.workspace.changes
        protected = [changes.shown(name) for name in tree.protected if os.path.lexists(tree.path / name)]
        diff = changes.between(tree.notes.base, take_snapshot(tree).content)
        return diff | {"protected": protected} if protected else diff

    async def set_up(self, tree: Tree, setup: Argv | None, context: CallContext) -> None:
        if setup:
            shell = await self.workspace.shell(context, tree)
            if (finished := await shell.run(setup, timeout=_SETUP_SECONDS, keep=2000)).exit_code:
                said = f"{finished.stdout}\n{finished.stderr}".strip()
                raise CallFailed("setup_failed", f"{command_in_words(setup)} exited with {finished.exit_code}: {said}")

    async def release(self, spec: TreeSpec) -> None:
        await self.store.write(trees.forget, self.workspace.plan.chain, [spec.name])
        await in_thread(self.workspace.repository.delete_ref, f"{self._refs}/{spec.name}")
        await in_thread(self.workspace.release, self.workspace.tree(spec.name))

    def archived(self) -> list[str]:
        return self.workspace.repository.git("for-each-ref", "--format=%(refname:lstrip=-1)", self._refs).split()

    def on_disk(self) -> list[str]:
        return sorted(notes.parent.name for notes in self.workspace.trees_folder.glob("*/notes"))

    def unit_commits(self) -> list[JsonObject]:
        """Returns each unit on the branch, with its last commit and the files that all of its commits change."""
        units = self.branch.units()
        sources = {each.id: each.landed for commits in units.values() for each in commits}
        sources = {commit: landed and self.workspace.repository.commit_of(landed) for commit, landed in sources.items()}
        changed = self.workspace.changes.of_commits([source or commit for commit, source in sources.items()])
        files = {commit: changed[source or commit] for commit, source in sources.items()}
        return [
            {"key": key, "commit": commits[-1].id, "files": [file for each in commits for file in files[each.id]]}
            for key, commits in units.items()
        ]

    async def archive(self, before_removal: Callable[[], Awaitable[Sequence[str]]] | None = None) -> ArchivedTrees:
        """Archives worktrees as refs, and any clone as a bundle, so that a resume can restore all of their work.

        Call it only when none of the chain's runs is open. `before_removal` returns any reasons to keep the clone.
        """
        plan = self.workspace.plan
        if plan.options.repo is None:
            return await self._archive_known_trees()
        clone = Clone(Path(plan.options.workspace))
        done = await self._archive_known_trees() if clone.path.exists() else ArchivedTrees()
        warnings = [*done.warnings, *(unkept := await before_removal() if before_removal else ())]
        if unkept:
            warnings.append(f"The checkout is kept: {clone.path}")
        elif self.workspace.trees_folder.exists():
            warnings.append(f"The checkout is kept for its worktrees: {clone.path}")
        elif warning := await in_thread(clone.archive, self.workspace.filter_sandbox.in_checkout):
            warnings.append(warning)
        return replace(done, warnings=tuple(warnings), bundle=str(clone.bundle) if clone.bundle.exists() else None)

    async def _archive_known_trees(self) -> ArchivedTrees:
        chain, names = self.workspace.plan.chain, self.on_disk()
        await self.store.write(trees.set_form, chain, names, "ref")
        done = await in_thread(self._archive_trees)
        with suppress(GitError, OSError, CallFailed):  # `done` reports that
            unchanged = set(names) - {*await in_thread(self.archived), *self.on_disk()} if names else set()
            await self.store.write(trees.forget, chain, unchanged)
        await self.store.write(trees.set_form, chain, self.on_disk(), "folder")
        return done

    def _archive_trees(self) -> ArchivedTrees:
        warnings = []
        for tree in map(self.workspace.tree, self.on_disk()):
            try:
                warnings += self._archive(tree)
            except (GitError, OSError, CallFailed) as error:
                warnings.append(f"The worktree in {tree.folder} could not be archived: {error}")
        try:
            settled = self._settle_branch()
            listed = self.workspace.repository.git("for-each-ref", "--format=%(refname) %(contents:body)", self._refs)
        except (GitError, OSError, CallFailed) as error:
            return ArchivedTrees(warnings=(*warnings, f"The run's refs could not be brought up to date: {error}"))
        self.workspace.tidy()
        refs = (line.partition(" ") for line in listed.splitlines() if line)
        kept = tuple(KeptTree(json.loads(body)["key"], ref) for ref, _, body in refs)
        return replace(settled, kept=kept, warnings=(*warnings, *settled.warnings))

    def _settle_branch(self) -> ArchivedTrees:
        """Brings the branch up to date for the last time, and says what it holds."""
        branch = self.branch
        try:
            warning = branch.publish()
        except GitError as error:
            return ArchivedTrees(lost=(f"{branch.name} could not be moved. Its merges are at {branch.ref}. {error}",))
        lost = branch.displaced(" ".join(self.workspace.plan.run_id.split()))
        return ArchivedTrees(warnings=(warning,) if warning else (), lost=tuple(lost), units=tuple(branch.units()))

    def _make(self, tree: Tree, spec: TreeSpec, earlier_base: str | None) -> Notes:
        repository = self.workspace.repository
        if kept := repository.commit_of(f"{self._refs}/{spec.name}"):
            base, _, body = repository.git("log", "--no-show-signature", "-1", "--format=%P %b", kept).partition(" ")
            notes = Notes(base, spec.key, tuple(json.loads(body)["conflicts"]))
        elif earlier_base and repository.commit_of(earlier_base):  # its calls have seen those files
            notes = Notes(earlier_base, spec.key)
        elif isinstance(spec.start, str) and not repository.commit_of(spec.start):
            raise CallFailed("invalid_option", f"A worktree cannot start from {spec.start}. There is no such commit.")
        else:
            notes = Notes(spec.start if isinstance(spec.start, str) else self.branch.tip(), spec.key)
        self.workspace.make(tree, notes.base, kept or notes.base)
        return notes

    def _archive(self, tree: Tree) -> list[str]:
        if tree.notes.is_published:
            return []
        if tree.folder.name.startswith(SCRATCH_PREFIX):
            self.workspace.release(tree)
            return []
        if tree.folder.name.startswith("isolated-"):  # its call never finished, and a resume may need it
            _, branches, snapshot = publish_work(tree, tree.folder.name, None)
            saved = [f"The work of an unfinished call is on the branch {branch.name}." for branch in branches]
            return [*saved, *_kept_for(snapshot, tree)]
        if not (snapshot := self.record(tree)).left_out:
            unpin(tree)
            tree.remove()
        return _kept_for(snapshot, tree)

    def record(self, tree: Tree) -> Snapshot:
        """Saves a worktree's files at the ref from which it can be made again."""
        repository, notes, ref = self.workspace.repository, tree.notes, f"{self._refs}/{tree.folder.name}"
        snapshot = take_snapshot(tree)
        if snapshot.content == repository.git("rev-parse", f"{notes.base}^{{tree}}"):
            repository.delete_ref(ref)
        else:
            body = json.dumps({"key": notes.key, "conflicts": notes.conflicts})
            repository.set_ref(ref, repository.commit(snapshot.content, [notes.base], f"Unmerged work\n\n{body}\n"))
        return snapshot


def _kept_for(snapshot: Snapshot, tree: Tree) -> list[str]:
    warning = f"A worktree has changes that no ref can hold: {snapshot.omissions}. It is kept: {tree.path}"
    return [warning] if snapshot.left_out else []
