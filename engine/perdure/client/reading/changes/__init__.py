"""Reads a run's changes to code. The store says which there are, and git has their content."""

import shlex
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from perdure.client.backend import Backend
from perdure.common.errors import Refused
from perdure.common.text import suggestion, well_formed
from perdure.common.threads import in_thread
from perdure.model.changes import Change, FileChange, RunDiff
from perdure.model.options import Options
from perdure.store import changes, runs
from perdure.store.runs import RunRow


async def read_diff(
    backend: Backend,
    row: RunRow,
    unit: str | None,
    *,
    patches: bool,
    max_chars: int | None,
    exact: bool,
    uncommitted: bool,
) -> RunDiff:
    plan, work = await backend.store.read(runs.plan_of, row.key), await backend.store.read(changes.of_run, row.key)
    has_work = work.units or work.commits or work.branches or work.trees or plan.keeps_work
    if plan.options.stub:
        diff, names = RunDiff(warnings=(f"{row.run_id} used --stub, so it changed no code.",)), set[str]()
    elif has_work and plan.checkout and (base := plan.checkout.base_commit):
        from perdure.client.reading.changes.contents import Contents  # slow to import

        diff, names = await Contents(plan, base, work, unit, patches, exact).read(backend)
    else:
        diff, names = RunDiff(), set()
    if unit is not None and unit not in (names := names | {each.key for each in work.units}):
        raise Refused(
            f"{row.run_id} has no unit or change named {unit!r}. {suggestion(unit, names)}\n"
            f"To list its changes: perdure diff {shlex.quote(row.run_id)} --stat",
            code="no_such_unit",
        )
    options = plan.options
    if uncommitted and plan.checkout and not (options.stub or options.repo or options.permissions == "read-only"):
        diff = replace(diff, uncommitted=await in_thread(_edits_in_place, options, row))
    return replace(diff, changes=tuple(_fitted(change, max_chars, exact) for change in diff.changes))


def _edits_in_place(options: Options, row: RunRow) -> tuple[FileChange, ...]:
    from perdure.workspace.git.repository import GitError, Repository  # slow to import
    from perdure.workspace.git.uncommitted import edited_between

    with suppress(GitError, OSError):  # the workspace may be on another machine, or have no commit
        found = Repository.around(Path(options.workspace).resolve(strict=True), tuple(map(Path, options.writable)))
        if found:
            return edited_between(found, row.started_at, row.ended_at or time.time())
    return ()


def _fitted(change: Change, max_chars: int | None, exact: bool) -> Change:
    if (patch := change.patch) is None:
        return change
    if is_cut := max_chars is not None and len(patch) > max_chars:
        patch = patch[: patch.rfind("\n", 0, max_chars) + 1]
    return replace(change, patch=patch if exact else well_formed(patch), truncated=is_cut)
