"""The trees of `perdure.worktree()`: made at first use, released once merged, and put away as refs when a run ends."""

import json
from pathlib import Path

from filelock import AsyncFileLock

from perdure.common.threads import in_thread
from perdure.run.calls import Argv, CallFailed, TreeSpec
from perdure.run.messages import TreesPutAway
from perdure.run.perdure_tasks import command_in_words
from perdure.run.summary import KeptTree
from perdure.workspace.branch import RunBranch
from perdure.workspace.clones import Clone
from perdure.workspace.git import GitError
from perdure.workspace.isolation import publish_work
from perdure.workspace.places import Gear, Places
from perdure.workspace.sandbox import Shell
from perdure.workspace.trees import Notes, Tree

_SETUP_SECONDS = 3600


class Grove:
    def __init__(self, places: Places) -> None:
        self.places = places
        self._refs = f"refs/perdure/trees/{places.plan.chain[-12:]}"

    @property
    def branch(self) -> RunBranch:
        return RunBranch(self.places.repository, self.places.plan.options.branch or "", self.places.base_commit)

    async def open(self, spec: TreeSpec, gear: Gear) -> Tree:
        tree = self.places.tree(spec.name)
        if not tree.exists:
            self.places.trees_folder.mkdir(parents=True, exist_ok=True)
            async with AsyncFileLock(f"{tree.folder}.lock"):
                if not tree.exists:
                    notes = await in_thread(self._make, tree, spec)
                    await self.set_up(tree, spec.setup, gear)
                    tree.write_notes(notes)
        return tree

    async def shell(self, spec: TreeSpec | None, gear: Gear, *, read_only: bool = False) -> Shell:
        """In the tree, or else in the workspace."""
        tree = await self.open(spec, gear) if spec else None
        return await self.places.shell(gear, tree, read_only=read_only, keeps_installs=bool(spec and spec.setup))

    async def set_up(self, tree: Tree, setup: Argv | None, gear: Gear) -> None:
        if setup:
            shell = await self.places.shell(gear, tree, keeps_installs=True)
            if (finished := await shell.run(setup, timeout=_SETUP_SECONDS, keep=2000)).exit_code:
                said = f"{finished.stdout}\n{finished.stderr}".strip()
                raise CallFailed("setup_failed", f"{command_in_words(setup)} exited with {finished.exit_code}: {said}")

    def release(self, spec: TreeSpec) -> None:
        self.places.repository.delete_ref(f"{self._refs}/{spec.name}")
        self.places.release(self.places.tree(spec.name))

    def put_away(self) -> TreesPutAway:
        """For when none of the chain's runs is open. No work is lost, and a resume brings it all back."""
        options = self.places.plan.options
        if options.repo is None:
            return self._put_trees_away()
        clone = Clone(Path(options.workspace))
        done = self._put_trees_away() if clone.path.exists() else TreesPutAway()
        is_borrowed_from = self.places.trees_folder.exists()
        warning = f"The checkout is kept for its worktrees: {clone.path}" if is_borrowed_from else clone.put_away()
        warnings = (*done.warnings, *filter(None, [warning]))
        return TreesPutAway(done.kept, warnings, str(clone.bundle) if clone.bundle.exists() else None)

    def _put_trees_away(self) -> TreesPutAway:
        folder, warnings = self.places.trees_folder, []
        for notes in sorted(folder.glob("*/notes")):
            try:
                warnings += self._put_away(self.places.tree(notes.parent.name))
            except (GitError, OSError, CallFailed) as error:
                warnings.append(f"The worktree in {notes.parent} could not be put away: {error}")
        try:
            warnings += filter(None, [self.branch.publish()])
            listed = self.places.repository.git("for-each-ref", "--format=%(refname) %(contents:body)", self._refs)
        except (GitError, OSError, CallFailed) as error:
            return TreesPutAway(warnings=(*warnings, f"The run's refs could not be brought up to date: {error}"))
        self.places.tidy()
        refs = (line.partition(" ") for line in listed.splitlines() if line)
        return TreesPutAway(tuple(KeptTree(json.loads(body)["key"], ref) for ref, _, body in refs), tuple(warnings))

    def _make(self, tree: Tree, spec: TreeSpec) -> Notes:
        repository = self.places.repository
        if kept := repository.commit_of(f"{self._refs}/{spec.name}"):
            base, _, body = repository.git("log", "--no-show-signature", "-1", "--format=%P %b", kept).partition(" ")
            notes = Notes(base, spec.key, tuple(json.loads(body)["conflicts"]))
        else:
            notes = Notes(self.branch.tip(), spec.key)
        self.places.make(tree, notes.base, kept or notes.base)
        return notes

    def _put_away(self, tree: Tree) -> list[str]:
        repository, notes, ref = self.places.repository, tree.notes, f"{self._refs}/{tree.folder.name}"
        if tree.folder.name.startswith("isolated-"):  # its call was never heard of again, and a resume may want it
            _, branches, _ = publish_work(tree, tree.folder.name, None)
            return [f"The work of an unfinished call is on the branch {branch.name}." for branch in branches]
        content, is_whole = tree.snapshot()
        if content == repository.git("rev-parse", f"{notes.base}^{{tree}}"):
            repository.delete_ref(ref)
        else:
            body = json.dumps({"key": notes.key, "conflicts": notes.conflicts})
            repository.set_ref(ref, repository.commit(content, notes.base, f"Unmerged work\n\n{body}\n"))
        if not is_whole:
            return [f"A worktree holds a git repository of its own, and is kept: {tree.path}"]
        tree.remove()
        return []
