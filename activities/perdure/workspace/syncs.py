"""`perdure.sync`: fetches the upstream, and moves the run's branch onto it without the units that no longer fit."""

from collections.abc import Callable
from dataclasses import replace

from perdure.common.threads import in_thread
from perdure.common.values import JsonObject
from perdure.model.calls import CallFailed, Check, SyncTask
from perdure.model.entries import MergeLanding
from perdure.store.record import CallRecord
from perdure.workspace.call_context import CallContext
from perdure.workspace.git.rebase import Rebase, Stack, in_the_way
from perdure.workspace.git.stale_units import Stale, StaleUnits
from perdure.workspace.git.unit_commits import read_commits
from perdure.workspace.git.upstream import UpstreamName, upstream_name
from perdure.workspace.merge_checks import Checked
from perdure.workspace.merges import MergeQueue
from perdure.workspace.trusted import TrustedCommands
from perdure.workspace.worktrees import Worktrees

_FETCH_SECONDS = 1800
_MOST_PATCH, _MOST_PATCHES, _MOST_DETAIL = 50_000, 4 << 20, 4000


class Sync:
    """One call of `perdure.sync`."""

    def __init__(
        self,
        task: SyncTask,
        worktrees: Worktrees,
        merges: MergeQueue,
        context: CallContext,
        warn: Callable[[str], None],
    ) -> None:
        self._task, self._merges, self._context = task, merges, context
        self._branch, self._workspace = worktrees.branch, worktrees.workspace
        self._warn = warn

    async def run(self, record: CallRecord, trusted: TrustedCommands, controls_version: int) -> JsonObject:
        if landing := record.latest(MergeLanding):
            refs = await in_thread(self._branch.follow)
            if (refs.upstream, refs.private) == (landing.value["upstream"], landing.value["commit"]):
                return landing.value
        name = await in_thread(upstream_name, self._branch, self._task.onto)
        if name.remote:
            trusted.check_variables(self._context, controls_version)
            await self._fetch(name, trusted)
        upstream = await in_thread(name.commit_in, self._branch.repository)
        async with self._merges.moving:
            while True:
                rebase = await in_thread(Rebase, self._branch, upstream, name.revision)
                stack = await self._passing(rebase)
                await record.begin(MergeLanding(value := await in_thread(self._prepare, rebase, stack)))
                if await in_thread(self._move, rebase, stack):
                    return value

    async def _fetch(self, name: UpstreamName, trusted: TrustedCommands) -> None:
        options = "--quiet", "--no-tags", "--no-recurse-submodules"
        argv = "git", "fetch", *options, "--", str(name.remote), f"+refs/heads/{name.branch}:{name.revision}"
        if not (ran := await trusted.run(argv, _FETCH_SECONDS, self._context))["exitCode"]:
            return
        grants = self._workspace.plan.options
        is_local = any(remote.name == name.remote and remote.folders for remote in trusted.remotes)
        if is_local or grants.trusted_network or grants.network or grants.permissions == "full-access":
            said = "It timed out." if ran["timedOut"] else ran["stderr"].strip()[-1000:]
            raise CallFailed("fetch_failed", f"{self._task.onto} could not be fetched. {said}")
        self._warn(
            f"{self._task.onto} is followed as you last fetched it. To have the run fetch it, add --trusted-network."
        )

    async def _passing(self, rebase: Rebase) -> Stack:
        """Returns a copy of the branch that passes the check, and finds the units that keep it from passing."""
        rejected: dict[str, Stale] = {}
        passed = {rebase.tip}
        while True:
            stack = await in_thread(rebase.stack, rejected)
            if (check := self._task.check) is None or stack.head in passed:
                return stack
            await in_thread(self._branch.check_not_in_use)
            if (found := await self._first_failure(check, rebase.upstream, stack, passed)) is None:
                return stack
            if stack.is_merge or not rebase.migration.keys_of(found.commit):
                raise in_the_way(found.commit, f"fails the check on top of the upstream:\n{found.detail}")
            rejected[found.commit.id] = found

    async def _first_failure(self, check: Check, upstream: str, stack: Stack, passed: set[str]) -> Stale | None:
        """Bisects the stack. A commit is blamed only after it has failed twice, in case a test is flaky."""
        heads = [upstream, *(step.head for step in stack.changes)]
        good = max((index for index, head in enumerate(heads) if head in passed), default=-1)

        async def judge(index: int) -> Checked:
            checked = await self._merges.checker.judge(check, heads[index], heads[max(good, 0)], self._context)
            passed.update([heads[index]] if checked.has_passed else [])
            return checked

        while good < (bad := len(heads) - 1) and not (await judge(bad)).has_passed:
            while bad - good > 1:
                middle = (good + bad) // 2 if good >= 0 else 0
                good, bad = (middle, bad) if (await judge(middle)).has_passed else (good, middle)
            if (checked := await judge(bad)).has_passed:
                good = bad
                continue
            result = checked.result
            said = "\n".join([*result.get("regressions", ()), result["stdout"], result["stderr"]]).strip()
            if bad == 0:
                message = f"{self._task.onto} fails the check by itself, so the branch was not moved."
                raise CallFailed("upstream_failing", f"{message}\n{said[-_MOST_DETAIL:]}")
            return Stale(stack.changes[bad - 1].commit, "check", said[-_MOST_DETAIL:])
        return None

    def _prepare(self, rebase: Rebase, stack: Stack) -> JsonObject:
        """Keeps the stale commits at refs, and returns the call's result."""
        branch, changes, stale_units = self._branch, self._workspace.changes, StaleUnits(self._branch)
        is_rewritten = not branch.repository.is_ancestor(rebase.tip, stack.head)
        for stale in stack.stale.values():
            stale_units.add(stale)
        history = read_commits(branch.repository, stack.head, f"^{rebase.upstream}")
        by_key: dict[str, list[Stale]] = {}
        found = stale_units.with_successors(history)
        for key, stale, _ in (each for each in found if each[2] is None):
            by_key.setdefault(key, []).append(stale)

        def described(key: str, commits: list[Stale]) -> JsonObject:
            originals = (rebase.original_of(each.commit) for each in commits)
            patch = "".join(changes.between(each.parents[0], each.id)["patch"] for each in originals)
            last, is_new = commits[-1], any(each.commit.id in stack.stale for each in commits)
            facts = {"key": key, "commit": last.commit.id, "why": last.why, "detail": last.detail, "isNew": is_new}
            return facts | {"patch": patch[: min(_MOST_PATCH, _MOST_PATCHES // len(by_key))]}

        waiting = by_key.keys() | {key for step in stack.changes for key in rebase.migration.keys_of(step.commit)}
        return {
            "commit": stack.head,
            "upstream": rebase.upstream,
            "before": branch.ref_before(rebase.tip) if is_rewritten else None,
            "files": changes.files_between(rebase.refs.upstream or branch.start(), rebase.upstream),
            "moved": [
                each
                for each in changes.files_between(branch.start(), rebase.upstream)
                if each["status"] in ("renamed", "deleted")
            ],
            "landed": [key for key in rebase.migration.units_in(stack.landed) if key not in waiting],
            "stale": [described(key, commits) for key, commits in by_key.items()],
        }

    def _move(self, rebase: Rebase, stack: Stack) -> bool:
        branch, old = self._branch, rebase.refs
        started = replace(old, root=old.root or branch.base)
        identity = old.identity or branch.identity(branch.new_migration, started)
        root = started.root if stack.is_merge else rebase.upstream
        new = replace(old, private=stack.head, root=root, upstream=rebase.upstream, identity=identity)
        return branch.move(old, new) if stack.head == old.private else branch.rewrite(old, new)
