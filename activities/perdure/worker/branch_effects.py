"""Carries out the effects that read or rewrite a run's branch."""

from typing import assert_never

from perdure.common.threads import in_thread
from perdure.common.values import Json, JsonObject, parse_json
from perdure.model.calls import CallFailed
from perdure.model.commands import (
    AboutMigration,
    BranchEffect,
    DiscardTrees,
    DropUnits,
    ListCommits,
    ListMerged,
    ListUnitCommits,
)
from perdure.simulation.stubs import stub_value
from perdure.worker.context import WorkerContext
from perdure.workspace.git.repository import GitError
from perdure.workspace.parts import Parts
from perdure.workspace.worktrees import Worktrees


async def carry_out(effect: BranchEffect, worker: WorkerContext) -> JsonObject:
    run = await worker.run_context(effect.run_key)
    try:
        return {
            "value": stub_value(effect) if run.plan.options.stub else await in_thread(_value, effect, run.worktrees)
        }
    except CallFailed as failed:
        return {"fault": failed.failure.message, "code": failed.failure.code}
    except (GitError, OSError) as error:
        return {"fault": f"The run's branch cannot be used. {error}", "code": "io_error"}


def _value(effect: BranchEffect, worktrees: Worktrees) -> Json:
    match effect:
        case ListMerged():
            return list(worktrees.branch.units())
        case ListUnitCommits():
            return worktrees.unit_commits()
        case DropUnits(_, keys):
            return worktrees.branch.drop(keys)
        case ListCommits(_, upstream):
            return Parts(worktrees).commits(upstream)
        case AboutMigration(_, value_json):
            return parse_json(worktrees.branch.about(value_json))
        case DiscardTrees(_, names):
            for name in names:
                worktrees.workspace.release(worktrees.workspace.tree(name))
            return None
        case _:
            assert_never(effect)
