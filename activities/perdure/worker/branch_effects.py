"""Carries out the effects that read or rewrite a run's branch."""

from typing import assert_never

from perdure.common.threads import in_thread
from perdure.common.values import Json, JsonObject
from perdure.model.calls import CallFailed
from perdure.model.commands import BranchEffect, DropUnits, ListMerged, ListUnitCommits
from perdure.worker.context import WorkerContext
from perdure.workspace.git.repository import GitError
from perdure.workspace.worktrees import Worktrees


async def carry_out(effect: BranchEffect, worker: WorkerContext) -> JsonObject:
    run = await worker.run_context(effect.run_key)
    try:
        return {"value": [] if run.plan.options.stub else await in_thread(_value, effect, run.worktrees)}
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
        case _:
            assert_never(effect)
