"""A run's report: one HTML page, which has no script and loads nothing."""

from collections.abc import Sequence
from pathlib import Path

from perdure.client.backend import Backend
from perdure.client.reading.changes import read_diff
from perdure.client.report.content import longest_patch, read_content
from perdure.client.report.outline import Outline
from perdure.client.report.page import render
from perdure.common.errors import PerdureError
from perdure.common.threads import in_thread
from perdure.model.changes import RunDiff
from perdure.model.plan import Plan
from perdure.model.summary import Summary
from perdure.model.units import Unit
from perdure.store import runs
from perdure.store.runs import RunRow
from perdure.views.roster import Roster


async def report_on(
    backend: Backend, found: RunRow, summary: Summary, roster: Roster, units: Sequence[Unit], *, full: bool
) -> str:
    store = backend.store
    row = await store.read(runs.by_key, found.key) or found  # it may have ended since it was found
    plan = await store.read(runs.plan_of, row.key)
    longest = longest_patch(sum(unit.state not in ("todo", "unchanged") for unit in units))
    try:
        diff = await read_diff(backend, row, None, patches=full, max_chars=longest, exact=False, uncommitted=False)
    except PerdureError as error:
        diff = RunDiff(warnings=(f"The run's changes could not be read: {error}",))
    outline = Outline(units, list(roster.calls.values()), diff, _folder_of(plan))
    content = await read_content(store, row, outline) if full else None
    return await in_thread(render, plan, row, summary, outline, roster.logs, content)  # a large run takes seconds


def _folder_of(plan: Plan) -> str:
    """Returns the workspace's path from the root of its repository."""
    workspace = Path(plan.options.workspace)
    is_inside = plan.checkout and workspace.is_relative_to(plan.checkout.root)
    return workspace.relative_to(plan.checkout.root).as_posix() if plan.checkout and is_inside else "."
