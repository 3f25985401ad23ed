"""Finds the repository that has a run's changes, and reads them with a fixed number of git processes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from perdure.client.backend import Backend
from perdure.client.reading.changes.listing import BranchState, changes_of
from perdure.common.text import counted
from perdure.common.threads import in_thread
from perdure.common.values import from_plain, parse_json
from perdure.model.changes import Change, RunDiff
from perdure.model.plan import Plan
from perdure.store import checkouts
from perdure.store.changes import RecordedWork
from perdure.workspace.git.packs import set_refs, unpack_kept
from perdure.workspace.git.patches import borrowing, commits_named, files_of, patches_of
from perdure.workspace.git.repository import GitError, Repository
from perdure.workspace.git.reverts import in_effect
from perdure.workspace.git.unit_commits import read_commits
from perdure.workspace.run_workspace import branch_of

_ABOUT = "refs/perdure/about/"
_CHECKOUT = Change("checkout", "checkout", ref=checkouts.STATE_REF, note="Agents or commands edited these in place.")


@dataclass(frozen=True)
class Contents:
    plan: Plan
    base: str
    work: RecordedWork
    unit: str | None
    patches: bool
    exact: bool

    async def read(self, backend: Backend) -> tuple[RunDiff, set[str]]:
        """Returns the changes that were asked for, and the names of all of them."""
        plan, store, in_place = self.plan, backend.store, list[Change]()
        try:
            origin = await in_thread(self._origin, backend.home.checkouts / plan.chain)
            with borrowing(origin, self.base) as scratch:
                warnings = []
                if plan.keeps_work:  # its packs lack what the base commit has, which `origin` lends
                    refs = await store.read(checkouts.refs_of, plan.chain)
                    warnings = await store.read(checkouts.gaps_of, plan.chain)
                    await unpack_kept(store, plan.chain, scratch)
                    in_place = await in_thread(self._restore, scratch, refs)
                if origin:
                    holder = scratch if plan.keeps_work else origin
                    return await in_thread(self._read, holder, scratch, in_place, warnings)
            cause = self._why_no_origin()
        except (GitError, OSError) as error:
            cause = f"The run's changes could not be read: {error}"
        listed = [*changes_of(plan, self.work, BranchState()), *in_place]
        unread = [replace(each, unreadable="Its repository could not be read.") for each in self._wanted(listed)]
        return self._diff(unread, [cause] if unread else []), _names(listed)

    def _origin(self, own_checkout: Path) -> Repository | None:
        """Returns the first repository on this machine that has the run's base commit."""
        return next((each for each in self._repositories(own_checkout) if each.commit_of(self.base)), None)

    def _repositories(self, own_checkout: Path) -> Iterator[Repository]:
        options = self.plan.options
        url = options.repo or ""
        source = unquote(url.removeprefix("file://")) if url.startswith("file://") else url
        places = [own_checkout, Path(source)] if source else [Path(options.workspace)]
        for place in (*places, Path.cwd()):
            if (place / "objects").is_dir() and (place / "HEAD").is_file() and place.is_absolute():
                yield Repository(place, place, place)
            elif place.is_dir() and (found := Repository.around(place.resolve(), tuple(map(Path, options.writable)))):
                yield found

    def _why_no_origin(self) -> str:
        if repo := self.plan.options.repo:
            return f"The run's changes can be read only in a clone of {repo} that has the commit {self.base[:12]}."
        return (
            f"The run's changes are in the repository at {self.plan.options.workspace}, which is not on this machine "
            "or has been replaced. If it has moved, run this in its new folder."
        )

    def _restore(self, scratch: Repository, refs: dict[str, str]) -> list[Change]:
        """Sets the refs of a `--repo` run. Returns the work that was done in its checkout itself, if there is any."""
        present = commits_named(scratch, {*refs.values()})
        set_refs(
            scratch, {name: target for name, target in refs.items() if target in present or name.startswith(_ABOUT)}
        )
        if (state := refs.get(checkouts.STATE_REF)) is None:
            return []
        is_at_base = f"\nparent {self.base}\n" in scratch.git("cat-file", "commit", state)
        return [] if is_at_base and "refs/perdure/uncommitted" not in refs else [_CHECKOUT]

    def _read(
        self, holder: Repository, scratch: Repository, in_place: list[Change], warnings: list[str]
    ) -> tuple[RunDiff, set[str]]:
        branch = self._branch(holder)
        listed = [*changes_of(self.plan, self.work, branch), *in_place]
        wanted = [(each, each.commit or each.ref or "") for each in self._wanted(listed)]
        ids = commits_named(holder, {name for _, name in wanted})
        bases = {
            ids[name]: self.base if each.kind in ("branch", "checkout") else None
            for each, name in wanted
            if name in ids
        }
        files = files_of(scratch, bases) if bases else {}
        patches = patches_of(scratch, bases, with_binary=self.exact) if bases and self.patches else {}
        changes, declared = [], self._declared_files(holder) if self.work.units else None
        for each, name in wanted:
            if (commit := ids.get(name)) is None:
                changes.append(replace(each, unreadable=_why_missing(each)))
            elif files[commit]:  # a unit that needed no change has an empty commit
                own = None if declared is None or each.unit is None else declared.get(each.unit, (each.unit,))
                patch = patches.get(commit)
                changes.append(replace(each, commit=commit, files=files[commit], patch=patch, unit_files=own))
        if not branch.exists and any(each.merged for each in changes):
            warnings.append(f"The branch {self.plan.options.branch} no longer exists.")
        if lost := sum(each.unreadable is not None for each in changes):
            where = "the store" if self.plan.keeps_work else f"the repository at {holder.root}"
            warnings.append(f"{counted(lost, 'change')} could not be found in {where}.")
        return self._diff(changes, warnings), _names(listed)

    def _branch(self, holder: Repository) -> BranchState:
        """Reads the branch without `RunBranch.follow`, which moves refs."""
        merges = "".join(f"{each.commit}\n" for each in self.work.commits)
        found = read_commits(holder, "--no-walk", "--ignore-missing", "--stdin", stdin=merges) if merges else []
        branch = branch_of(self.plan, holder, self.base)
        refs = branch.refs()
        tip = refs.public if refs.public not in (None, refs.seen) else refs.private
        commits = in_effect(holder, read_commits(holder, tip, f"^{refs.root or self.base}")) if tip else []
        return BranchState(branch.migration(), commits, refs.public is not None, {each.id: each for each in found})

    def _declared_files(self, holder: Repository) -> dict[str, tuple[str, ...]] | None:
        """Returns the files of each unit that is more than its key, if the script has kept them with its migration."""
        try:
            about = parse_json(branch_of(self.plan, holder, self.base).about(None))
            return from_plain(about["files"], dict[str, tuple[str, ...]])
        except (KeyError, TypeError, ValueError):  # a script may keep any value there
            return None

    def _wanted(self, listed: list[Change]) -> list[Change]:
        return [each for each in listed if self.unit is None or self.unit in (each.label, each.unit, each.ref)]

    def _diff(self, changes: list[Change], warnings: list[str]) -> RunDiff:
        branch = self.plan.options.branch if any(each.merged for each in changes) else None
        return RunDiff(tuple(changes), branch, tuple(warnings))


def _names(listed: list[Change]) -> set[str]:
    return {name for each in listed for name in (each.label, each.unit, each.ref) if name is not None}


def _why_missing(change: Change) -> str:
    if change.commit:
        return f"Its commit, {change.commit[:12]}, is no longer in the repository."
    if change.ref:
        return "Its ref is gone. A later run has merged or discarded this work, or the ref was deleted."
    return "The run's branch has no commit for it."
