"""Runs one call, and turns its result or error into an outcome."""

from dataclasses import replace
from functools import partial
from typing import assert_never

import msgspec
import structlog
from temporalio.client import Client

from perdure.agent.output import structured_output
from perdure.agent.warnings import warnings_in
from perdure.common.errors import Refused
from perdure.common.text import byte_size, size_in_words
from perdure.common.threads import in_thread
from perdure.common.values import MAX_VALUE_BYTES, Json, readable_json
from perdure.model.calls import (
    ActivityTask,
    AgentTask,
    Call,
    CallFailed,
    CallHeld,
    CommitTask,
    DiffTask,
    ExecTask,
    Failure,
    MergeTask,
    Outcome,
    PickTask,
    SyncTask,
)
from perdure.model.entries import ActivityOrdered, MergeLanding, StubAnswered, TreeOpened, may_have_written
from perdure.planning.omissions import missing_tools
from perdure.simulation.stubs import stub_answer
from perdure.store.calls import LeaseLost, Revoked
from perdure.store.record import CallRecord, Draining
from perdure.worker.calls.kept_files import begin_on_files, keep_files, restart_if_lost
from perdure.worker.calls.user_activities import call_activity, cancel_activity
from perdure.worker.context import RunContext, WorkerContext
from perdure.workspace.call_context import CallContext
from perdure.workspace.commands import cut_off_warnings, execute, run_task
from perdure.workspace.git.differences import has_later_commits
from perdure.workspace.git.repository import GitError
from perdure.workspace.isolation import save_isolated
from perdure.workspace.parts import Parts
from perdure.workspace.run_workspace import failing_as
from perdure.workspace.sandbox.bounds import CAN_REMAP
from perdure.workspace.syncs import Sync

log = structlog.get_logger()


async def perform(call: Call, record: CallRecord, worker: WorkerContext, client: Client) -> Outcome:
    run = await worker.run_context(call.id.run_key)
    plan, task, warnings = run.plan, call.task, []
    try:
        if most := worker.config.max_active_runs:
            await run.slot.wait(client, most, record)
        if isinstance(task, AgentTask) and task.schema is not None:
            warnings += structured_output(task.schema).warnings
        if plan.options.stub:
            if isinstance(task, AgentTask | ActivityTask):
                record.add(StubAnswered(str(task)))
            return Outcome("succeeded", stub_answer(call), warnings=tuple(warnings))
        if isinstance(task, ActivityTask):
            return await call_activity(task, record, client, plan.run_id)
        if plan.keeps_work:
            await begin_on_files(call, record, run)
        context = await worker.call_context(plan)
        warnings += _warnings(call, worker, run, context)
        starts_on_branch = call.tree is not None and not isinstance(call.tree.start, str)
        if isinstance(task, AgentTask | ExecTask) and (
            starts_on_branch or (isinstance(task, AgentTask) and task.isolated)
        ):
            warnings += await in_thread(_later_commits, run, call.tree is not None)
        run.worktrees.workspace.filter_sandbox.context = context
        if plan.options.resume is not None and _shares_files(call):  # no other run has results that a write can spoil
            watch = run.worktrees.workspace.writes.watch(record, call.tree.name if call.tree else None)
            context = replace(context, before_command=watch)
        try:
            value = await _value(call, record, run, context, warnings)
        finally:
            is_plain_agent = isinstance(task, AgentTask) and not (task.isolated or call.tree)
            after_commands = not is_plain_agent or may_have_written(record.entries)
            warnings += warnings_in(record.own_entries)
            warnings += await run.worktrees.workspace.warnings(after_commands=after_commands)
    except CallHeld as held:
        return Outcome("held", hold=held.hold)
    except CallFailed as failed:
        return Outcome("failed", failure=failed.failure, warnings=tuple(warnings))
    except (GitError, OSError) as error:
        message = f"{error}\nCheck the worker's files and disk with perdure doctor. Then resume the run."
        return Outcome("failed", failure=Failure("io_error", message))
    except Refused as refused:
        return Outcome("failed", failure=Failure("internal", str(refused)))
    except (Revoked, LeaseLost, Draining):
        raise
    except Exception as error:  # a retry would most likely fail in the same way, silently and for ever
        log.exception("call.crashed", run=plan.run_id, call=call.id.number)
        return Outcome(
            "failed", failure=Failure("internal", f"The worker met an error: {error!r}. Its log has the trace.")
        )
    return Outcome("succeeded", value, warnings=tuple(warnings))


async def conclude(outcome: Outcome, record: CallRecord, worker: WorkerContext, client: Client) -> Outcome:
    """Cleans up after a call, however it ended, and stores the outcome before returning it."""
    changes: dict[str, object] = {}
    run = await worker.run_context(record.lease.call.run_key)
    if outcome.status in ("succeeded", "failed") and (hold := await restart_if_lost(record, run)):
        outcome = Outcome("held", hold=hold)
    if outcome.status != "held":
        if opened := record.latest(TreeOpened):
            saved = await save_isolated(run.worktrees.workspace, opened, record)
            changes = {"branches": saved.branches, "warnings": outcome.warnings + saved.warnings}
        else:
            changes = {"wrote": await run.worktrees.workspace.writes.has_written(record)}
        if outcome.status == "cancelled" and (cut_off := cut_off_warnings(record)):
            changes["warnings"] = cut_off
        if outcome.status == "cancelled" and (order := record.latest(ActivityOrdered)):
            changes["warnings"] = (await cancel_activity(order, client),)
        if record.latest(MergeLanding):
            branches, warnings = await run.merges.publish()
            changes |= {"branches": branches, "warnings": outcome.warnings + warnings}
    outcome = msgspec.structs.replace(outcome, **changes)
    if gaps := await keep_files(record, run, has_ended=outcome.status != "held"):
        outcome = msgspec.structs.replace(outcome, warnings=(*outcome.warnings, *gaps))
    return await record.release(outcome) or outcome


async def _value(call: Call, record: CallRecord, run: RunContext, context: CallContext, warnings: list[str]) -> Json:
    match call.task:
        case ExecTask(trusted=True) as command:
            run.trusted.check_variables(context, call.controls.version)
            return await execute(
                command, record, partial(run.trusted.run, command.argv, command.timeout_seconds, context)
            )
        case ExecTask() as command:
            workspace, shell = run.worktrees.workspace, await run.worktrees.shell(call.tree, context)
            tree = workspace.tree(call.tree.name) if call.tree else None
            return await execute(command, record, partial(run_task, command, shell, workspace.folder_in(tree)))
        case DiffTask():
            assert call.tree is not None, "the core makes no diff without a tree"
            with failing_as("worktree_failed"):
                return await run.worktrees.diff(call.tree, context)
        case MergeTask() as merge:
            assert call.tree is not None, "the core makes no merge without a tree"
            with failing_as("merge_failed"):
                return await run.merges.merge(merge, call.tree, record, context)
        case SyncTask() as task:
            sync = Sync(task, run.worktrees, run.merges, context, warnings.append)
            return await sync.run(record, run.trusted, call.controls.version)
        case PickTask() as pick:
            return await Parts(run.worktrees).pick(pick, record, run.merges.checker, context)
        case CommitTask() as commit:
            assert call.tree is not None, "the core makes no commit without a tree"
            with failing_as("merge_failed"):
                return await Parts(run.worktrees).commit(commit, call.tree, record, context)
        case ActivityTask():
            raise AssertionError("an activity uses no files, and has been called by now")
        case AgentTask() as agent:
            value = await run.agents.run(call, agent, record, context)
        case _:
            assert_never(call.task)
    if byte_size(value if isinstance(value, str) else readable_json(value)) > MAX_VALUE_BYTES:
        limit = size_in_words(MAX_VALUE_BYTES)
        raise CallFailed(
            "result_limit", f"The result is larger than the limit of {limit}. Have the agent write a file."
        )
    return value


def _shares_files(call: Call) -> bool:
    """Whether the call is an agent or a command in a place where other calls work too."""
    match call.task:
        case AgentTask(isolated=False) | ExecTask(trusted=False):
            return True
    return False


def _later_commits(run: RunContext, sees_branch: bool) -> list[str]:
    workspace = run.worktrees.workspace
    starts = [workspace.base_commit, *([run.worktrees.branch.ref] if sees_branch else [])]
    if not has_later_commits(workspace.repository, starts):
        return []
    return [
        f"Worktrees start from the run's base commit, {starts[0][:12]}, so they lack the commits that have been made "
        "in the workspace since then. Start a new run to include those."
    ]


def _warnings(call: Call, worker: WorkerContext, run: RunContext, context: CallContext) -> list[str]:
    task = call.task
    missing = [name for name in run.plan.options.env if name not in context.granted]
    warnings = [f"--env {name} has no value on the worker." for name in missing]
    if isinstance(task, AgentTask) and worker.models.prices.rates(task.model, 0).is_estimate:
        warnings.append(f"{task.model} has no known price, so its cost is estimated high. Set [prices] in config.toml.")
    if isinstance(task, AgentTask):  # its type may have been computed, and so be unknown to the plan's warnings
        warnings += missing_tools(run.plan.agent_types[task.agent_type], run.plan)
    if call.tree and call.tree.setup is None and not (CAN_REMAP and context.sandbox):
        warnings.append(
            "Worktrees cannot borrow the checkout's dependencies here. Give them a setup that installs their own."
        )
    return warnings
