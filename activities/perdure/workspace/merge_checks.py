"""Runs a merge's check in a fresh worktree, which holds a commit and none of an agent's leftover files."""

import secrets
from dataclasses import dataclass

from perdure.common.threads import in_thread
from perdure.common.values import JsonObject
from perdure.model.calls import CallFailed, Check
from perdure.workspace.call_context import CallContext
from perdure.workspace.commands import run_command, run_tests
from perdure.workspace.junit import Report, regressions
from perdure.workspace.worktrees import Worktrees

_KEPT_BYTES = 60_000
_MOST_REGRESSIONS = 50


@dataclass(frozen=True)
class Checked:
    has_passed: bool
    result: JsonObject
    """What the script is given."""


@dataclass(frozen=True)
class _Baseline:
    commit: str
    report: Report
    is_green: bool


class Checker:
    def __init__(self, worktrees: Worktrees) -> None:
        self._worktrees, self._workspace = worktrees, worktrees.workspace
        self._baselines: dict[Check, _Baseline] = {}
        self._failed: set[tuple[Check, str]] = set()
        """The git trees on which each check has failed."""

    async def judge(self, check: Check, commit: str, base: str, context: CallContext) -> Checked:
        """Checks a commit. With a JUnit report, it passes if no test is worse off than it is at `base`."""
        baseline = await self._baseline(check, base, context) if check.junit else None
        result, report = await self._run(check, commit, context)
        has_passed = result["exitCode"] == 0
        if baseline:
            changed = (await in_thread(self._workspace.changes.between, base, commit))["files"]
            worse = regressions(
                baseline.report, report, {each["from"]: each["path"] for each in changed if each["from"]}
            )
            result["regressions"] = worse[:_MOST_REGRESSIONS]
            # Where the baseline passes, a failure that no test accounts for comes from something else, such as a linter.
            # Where none of its tests passes, the suite may not have run at all.
            is_excused = baseline.report.counts()["passed"] > 0 and not (baseline.is_green or result["timedOut"])
            if has_passed := not worse and (has_passed or is_excused):
                self._baselines[check] = _Baseline(commit, report.tolerating(baseline.report), baseline.is_green)
        content = await in_thread(self._workspace.repository.git, "rev-parse", f"{commit}^{{tree}}")
        if not has_passed:
            self._failed.add((check, content))
        elif (check, content) in self._failed:
            self._failed.remove((check, content))
            result["flaky"] = True
        return Checked(has_passed, result)

    async def _baseline(self, check: Check, commit: str, context: CallContext) -> _Baseline:
        if (known := self._baselines.get(check)) and known.commit == commit:
            return known
        result, report = await self._run(check, commit, context)
        if error := "It timed out." if result["timedOut"] else report.error:
            said = f"{result['stdout']}\n{result['stderr']}".strip()[-2000:]
            raise CallFailed("merge_failed", f"The check gives no report to compare with. {error}\n{said}")
        self._baselines[check] = known = _Baseline(commit, report, result["exitCode"] == 0)
        return known

    async def _run(self, check: Check, commit: str, context: CallContext) -> tuple[JsonObject, Report]:
        workspace = self._workspace
        tree = workspace.tree(f".check-{secrets.token_hex(6)}")
        try:
            await in_thread(workspace.make, tree, commit, commit)
            await self._worktrees.set_up(tree, check.setup, context)
            shell, seconds = await workspace.shell(context, tree), check.timeout_seconds
            if check.junit:
                return await run_tests(shell, check.argv, seconds, workspace.folder_in(tree), check.junit, _KEPT_BYTES)
            return await run_command(shell, check.argv, seconds, _KEPT_BYTES), Report()
        except CallFailed as error:
            if error.failure.code != "setup_failed":
                raise
            result = {"exitCode": 1, "stdout": "", "stderr": f"The setup fails: {error}", "timedOut": False}
            return result, Report(error="The setup fails.")
        finally:
            await in_thread(workspace.release, tree)
