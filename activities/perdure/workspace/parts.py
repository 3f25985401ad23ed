"""`perdure.commits`, `pick` and `commit`: the means to make other branches out of the run's own, which they only read."""

from perdure.common.errors import Refused
from perdure.common.threads import in_thread
from perdure.common.values import JsonObject
from perdure.model.calls import CallFailed, CommitTask, PickTask, TreeSpec
from perdure.model.entries import MergeStarted, MergeVerdict
from perdure.store.record import CallRecord
from perdure.workspace.call_context import CallContext
from perdure.workspace.git.branch import RunBranch
from perdure.workspace.git.branch_claim import check_name
from perdure.workspace.git.merging import Merged, apply_change, merge_commits
from perdure.workspace.git.rebase import Rebase
from perdure.workspace.git.unit_commits import Commit, read_commits, with_trailer, without_trailers
from perdure.workspace.git.upstream import Landings, change_ids, upstream_name
from perdure.workspace.merge_checks import Checker
from perdure.workspace.merges import commit_work
from perdure.workspace.worktrees import Worktrees

_BASE, _OURS, _THEIRS = 1, 2, 3  # git's stages


class Parts:
    def __init__(self, worktrees: Worktrees) -> None:
        self._worktrees, self._workspace = worktrees, worktrees.workspace

    def commits(self, upstream: str) -> JsonObject:
        """Returns what the run's branch adds to an upstream, and the branches that hold copies of that."""
        branch = self._worktrees.branch
        name = upstream_name(branch, upstream)
        rebase = Rebase(branch, name.commit_in(branch.repository), name.revision)
        originals = [each if rebase.is_known_landed(each) else rebase.original_of(each) for each in rebase.effective]
        files = self._workspace.changes.of_commits([each.id for each in originals])
        commits = [
            {
                "commit": original.id,
                "change": rebase.change_of(commit),
                "replaces": sorted(rebase.replaced_by(commit)),
                "keys": rebase.migration.keys_of(commit),
                "subject": commit.subject,
                "files": files[original.id],
                "landed": rebase.is_known_landed(commit),
            }
            for commit, original in zip(rebase.effective, originals, strict=True)
        ]
        return {
            "upstream": rebase.upstream,
            "base": rebase.previous,
            "commits": commits,
            "copies": self._copies(rebase),
        }

    def _copies(self, rebase: Rebase) -> list[JsonObject]:
        git, by_part = self._workspace.repository.git, dict[str, list[Commit]]()
        for copy in rebase.landings.copies:
            for part in copy.parts:
                by_part.setdefault(part, []).append(copy)
        refs = git("for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads", "refs/remotes")
        tips = dict(line.split(" ") for line in refs.splitlines())

        def described(part: str, copies: list[Commit]) -> JsonObject:
            base = copies[0].parents[0]
            below = read_commits(self._workspace.repository, "--first-parent", base, f"^{rebase.upstream}")
            on = next((other for commit in reversed(below) for other in commit.parts), None)
            return {
                "branch": part,
                "commit": tips.get(part),
                "base": base,
                "on": on,
                "isAdrift": bool(below) and not on,
                "isPushed": any(name.endswith(f"/{part}") for name in tips),
                "changes": sorted({change for copy in copies for change in copy.parts[part]}),
            }

        return [described(part, copies) for part, copies in by_part.items()]

    async def pick(self, task: PickTask, record: CallRecord, checker: Checker, context: CallContext) -> JsonObject:
        if (verdict := record.latest(MergeVerdict)) is None:
            value = await in_thread(self._copy, task)
            if task.check and value["picked"]:
                checked = await checker.judge(task.check, value["commit"], task.baseline or task.onto, context)
                value |= {"picked": checked.has_passed, "check": checked.result}
            await record.begin(verdict := MergeVerdict(value))
        if task.branch and verdict.value["picked"]:
            await in_thread(self._point, task.branch, verdict.value["commit"], task.replace)
        return verdict.value

    async def commit(self, task: CommitTask, spec: TreeSpec, record: CallRecord, context: CallContext) -> JsonObject:
        def make() -> str:
            repository, work = self._workspace.repository, commit_work(tree)
            content, base = f"{work}^{{tree}}", self._read(tree.notes.base)
            if task.message is None:
                return self._keep(repository.commit(content, base.parents, base.message, author=base.author))
            return self._keep(repository.commit(content, [base.id], f"{without_trailers(task.message)}\n"))

        if (verdict := record.latest(MergeVerdict)) is None:
            await record.begin(MergeStarted(writes=True))
            tree = await self._worktrees.open(spec, context)
            record.add(verdict := MergeVerdict({"commit": await in_thread(make)}))
            await record.flush()
        await self._worktrees.release(spec)
        return verdict.value

    def _copy(self, task: PickTask) -> JsonObject:
        """Copies commits until one conflicts. Their dates follow from the originals, so a repeat makes the same ones."""
        repository, onto = self._workspace.repository, self._read(task.onto)
        landings, head, content, date = Landings(self._worktrees.branch, onto.id), onto.id, onto.content, onto.made_at
        skipped: list[str] = []

        def result(conflict: JsonObject | None = None) -> JsonObject:
            commit = head if head == onto.id else self._keep(head)
            return {"picked": not conflict, "commit": commit, "skipped": skipped, "conflict": conflict, "check": None}

        commits, part = [*map(self._read, task.commits)], task.part or task.branch
        changes = change_ids(repository, commits)
        for commit in commits:
            if not commit.parents:
                raise CallFailed("invalid_option", f"{commit.id} has no parent, so it has no change to copy.")
            merged = apply_change(repository, head, commit.parents[0], commit.id)
            if landings.took(commit, [changes[commit.id]]) if merged.conflicts else merged.content == content:
                skipped.append(commit.id)
                continue
            message, content, date = commit.message, merged.content, max(date, commit.made_at)
            if part and part not in commit.parts:
                message = with_trailer(message, "Part", f"{part} {changes[commit.id]}")
            copy = repository.commit(content, [head], message, author=commit.author, made_at=date)
            if merged.conflicts:
                return result(self._conflict(commit.id, copy, merged, deleted_by=_OURS))
            head = copy
        if task.merging and not repository.is_ancestor((other := self._read(task.merging)).id, head):
            merged, date = merge_commits(repository, head, other.id), max(date, other.made_at)
            message = f"{without_trailers(task.message or f'Merge {other.id}')}\n"
            author = [*repository.author.values(), f"@{date} +0000"]
            joined = repository.commit(merged.content, [head, other.id], message, author=author, made_at=date)
            if merged.conflicts:
                return result(self._conflict(other.id, joined, merged, deleted_by=_THEIRS))
            head = joined
        return result()

    def _conflict(self, commit: str, draft: str, merged: Merged, *, deleted_by: int) -> JsonObject:
        """`draft` is the commit as git could make it, with markers in its files."""
        shown = self._workspace.changes.shown
        gone = [shown(path) for path, sides in merged.sides.items() if _BASE in sides and deleted_by not in sides]
        files = [shown(path) for path in merged.conflicts]
        return {"commit": commit, "draft": self._keep(draft), "files": files, "gone": gone, "notes": merged.notes}

    def _read(self, commit: str) -> Commit:
        if not (found := read_commits(self._workspace.repository, "--no-walk", "--ignore-missing", commit)):
            raise CallFailed("invalid_option", f"The repository has no commit {commit}.")
        return found[0]

    def _keep(self, commit: str) -> str:
        """Keeps `git gc` from a commit that is on no branch yet."""
        self._workspace.repository.set_ref(f"refs/perdure/commits/{self._workspace.plan.chain[-12:]}/{commit}", commit)
        return commit

    def _point(self, name: str, commit: str, replaced: str | None) -> None:
        repository, ref = self._workspace.repository, f"refs/heads/{name}"
        if (tip := repository.commit_of(ref)) == commit:
            return
        try:
            check_name(repository, name)
        except Refused as refused:
            raise CallFailed("invalid_option", str(refused)) from None
        if tip != replaced:
            raise CallFailed("branch_exists", f"The branch {name} is not where it was expected, so it was left alone.")
        RunBranch(repository, name, commit, "").check_not_in_use()
        repository.set_ref(ref, commit, tip or "")
