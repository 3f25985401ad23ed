"""The rules for a run's branch: one open run merges into it, and a resume reuses only the merges that it still has."""

from collections.abc import Collection
from dataclasses import replace

from temporalio.client import Client

from perdure.common.errors import Refused
from perdure.common.text import counted
from perdure.common.threads import in_thread
from perdure.model.plan import Plan
from perdure.planning.planner import may_change_branch, may_use_branch
from perdure.settings.home import WorkerPaths
from perdure.settings.temporal import is_open
from perdure.store import earlier, runs, trees
from perdure.store.connection import Connection
from perdure.store.database import Store
from perdure.workspace.git.branch import RunBranch
from perdure.workspace.git.branch_claim import check_name, claim
from perdure.workspace.run_workspace import RunWorkspace, branch_of, repository_of
from perdure.workspace.worktrees import Worktrees


async def take_branch(plan: Plan, store: Store, client: Client) -> frozenset[str]:
    """Claims the run's branch, or raises Refused. Returns the keys of the runs that only seem to have it still."""
    if not may_use_branch(plan) or (branch := _branch(plan)) is None:
        return frozenset()
    await in_thread(check_name, branch.repository, branch.name)
    rivals = await store.read(_rivals, plan)
    ended = frozenset([row.key for row in rivals if await _has_ended(row, client)])
    if len(rivals) == len(ended):
        await in_thread(claim, branch)
    else:
        await store.read(check_alone, plan, ended)
    return ended


def check_alone(connection: Connection, plan: Plan, ended: Collection[str]) -> None:
    """Raises Refused if another run merges into the branch. Call it again in the transaction that records the run."""
    for row in _rivals(connection, plan) if may_change_branch(plan) else ():
        if row.key not in ended:
            raise Refused(
                f"{row.run_id} is open, and merges into {plan.options.branch}. "
                f"Give another --branch, or end that run: perdure stop {row.run_id}",
                code="still_open",
            )


async def with_inheritance(plan: Plan, resumed_key: str, store: Store, paths: WorkerPaths) -> Plan:
    """Returns the plan of a resume, with the last checkpoint and the worktrees that it may not go on with."""
    found = await store.read(earlier.inheritance, resumed_key)
    branch = _branch(plan) if found.merges else None
    lacking = await in_thread(branch.lacking, {commit for _, commit in found.merges}) if branch else set()
    retired = found.failed_trees | {tree for tree, commit in found.merges if commit in lacking}
    before = (await store.read(runs.plan_of, resumed_key)).retired_trees
    lost = await _lost_trees(Worktrees(RunWorkspace(plan, paths), store))
    if new := [home for name, home in lost.items() if name not in before]:
        warning = f"The work in {counted(len(new), 'worktree')} is done again. It was in {new[0]}, and is not here."
        plan = replace(plan, warnings=(*plan.warnings, warning))
    names = tuple(sorted({*before, *retired, *lost}))
    return replace(plan, retired_trees=names, last_checkpoint=found.checkpoint, continuations=found.continuations)


async def _lost_trees(worktrees: Worktrees) -> dict[str, str]:
    """Returns the worktrees whose work this disk lacks, each with the home that it was made in."""
    plan = worktrees.workspace.plan
    known, on_disk = await worktrees.store.read(trees.of_chain, plan.chain), worktrees.on_disk()
    archived = await in_thread(worktrees.archived) if known and plan.checkout else []
    return {tree.name: tree.home for tree in known if tree.name not in on_disk and tree.is_lost(archived)}


def _branch(plan: Plan) -> RunBranch | None:
    repository, base = repository_of(plan), plan.checkout and plan.checkout.base_commit
    return branch_of(plan, repository, base) if repository and base else None


def _rivals(connection: Connection, plan: Plan) -> list[runs.RunRow]:
    def place(each: Plan) -> object:
        return (branch := _branch(each)) and branch.repository.common_dir

    rivals = []
    for row in runs.unended(connection):
        if (
            row.chain != plan.chain
            and (other := runs.plan_of(connection, row.key)).options.branch == plan.options.branch
        ):
            rivals += [row] if may_change_branch(other) and place(plan) and place(other) == place(plan) else []
    return rivals


async def _has_ended(row: runs.RunRow, client: Client) -> bool:
    """Whether a run was terminated. Another Temporal's run is taken to be open."""
    here = client.service_client.config.target_host, client.namespace
    is_here = row.location is not None and (row.location.address, row.location.namespace) == here
    return is_here and not await is_open(client, row.run_id, row.key)
