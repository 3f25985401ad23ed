"""Turns each kind of call that a script makes into a task. An invalid call raises CallFailed."""

from collections.abc import Callable
from typing import assert_never

from perdure.common.values import JsonObject, digest
from perdure.model.calls import (
    AskTask,
    CallFailed,
    CallKind,
    CommitTask,
    DiffTask,
    ExecTask,
    MergeTask,
    PickTask,
    SyncTask,
    Task,
    command_in_words,
)
from perdure.model.options import MAX_CONCURRENCY, Options
from perdure.model.plan import Plan
from perdure.replay.core.activity_tasks import activity_task
from perdure.replay.core.agent_tasks import agent_key, agent_task, text_option
from perdure.replay.core.details import (
    DEFAULT_TIMEOUT_SECONDS,
    argv_of,
    check_of,
    commit_id,
    commit_ids,
    details_of,
    optional_commit,
    report_path,
    seconds_of,
)

_MAX_QUESTION, _MAX_DETAIL = 2000, 20_000


def task_for(
    kind: CallKind, request: JsonObject, plan: Plan, warn: Callable[[str], None], *, is_bb: bool, plugin: str | None
) -> tuple[Task, str, str]:
    """Returns the task, its key and the text for its default label.

    Resumes match calls by key, so the way that a key is computed must never change.
    """
    match kind:
        case "agent":
            agent = agent_task(request, plan, warn, is_bb=is_bb, plugin=plugin)
            return agent, agent_key(agent, plan), agent.prompt or " "
        case "exec":
            command = _exec_task(request, plan)
            key = digest(("exec", command.argv, plan.options.stub, *filter(None, [command.junit, command.trusted])))
            return command, key, command_in_words(command.argv)
        case "merge":
            merge = _merge_task(_details_of_write(kind, request, plan), plan)
            return merge, digest(("merge", merge.check, plan.options.stub, *filter(None, [merge.junit]))), ""
        case "diff":
            return DiffTask(), digest(("diff", plan.options.stub)), ""
        case "sync":
            sync = _sync_task(_details_of_write(kind, request, plan), plan)
            return sync, digest(("sync", sync.onto)), f"sync with {sync.onto}"
        case "pick":
            pick = _pick_task(_details_of_write(kind, request, plan), plan)
            return pick, digest(("pick", pick.branch, pick.commits)), f"pick {pick.branch or pick.onto[:12]}"
        case "commit":
            commit = _commit_task(_details_of_write(kind, request, plan))
            return commit, digest(("commit", commit.message, plan.options.stub)), ""
        case "activity":
            activity, key = activity_task(request, plan)
            return activity, key, activity.name
        case _:
            assert_never(kind)


def slots_for(kind: CallKind, options: Options) -> int:
    """Returns how many calls of this kind may run at once."""
    match kind:
        case "agent":
            return options.concurrency
        case "exec" | "diff" | "pick" | "commit":
            return options.exec_concurrency
        case "activity":
            return options.activity_concurrency
        case "sync":
            return 1
        case "merge":
            return 2 * MAX_CONCURRENCY
        case _:
            assert_never(kind)


def _exec_task(request: JsonObject, plan: Plan) -> ExecTask:
    details = details_of(request)
    argv = argv_of(details.get("command"), "perdure.exec()", plan)
    if (junit := report_path(details)) and not request.get("tree"):
        raise CallFailed(
            "invalid_option", "The option junit needs a worktree, because the report is deleted once read."
        )
    if (is_trusted := bool(details.get("trusted"))) and request.get("tree"):
        raise CallFailed("invalid_option", "A trusted command takes no worktree, because agents can change its files.")
    seconds = seconds_of(details) or DEFAULT_TIMEOUT_SECONDS
    return ExecTask(argv, seconds, bool(details.get("repeatable")), junit, is_trusted)


def _details_of_write(kind: CallKind, request: JsonObject, plan: Plan) -> JsonObject:
    details = details_of(request)
    if plan.options.permissions == "read-only":
        raise CallFailed("no_grant", f"perdure.{kind}() writes to the repository. Leave out --permissions read-only.")
    return details


def _merge_task(details: JsonObject, plan: Plan) -> MergeTask:
    check, message = check_of(details, "A merge", plan), text_option(details, "message")
    seconds = seconds_of(details) or DEFAULT_TIMEOUT_SECONDS
    return MergeTask(check.argv, message, seconds, check.junit) if check else MergeTask(None, message, seconds)


def _sync_task(details: JsonObject, plan: Plan) -> SyncTask:
    if not (onto := text_option(details, "onto")):
        raise CallFailed("invalid_option", "perdure.sync() needs onto, such as origin/main.")
    return SyncTask(onto, check_of(details, "A sync", plan))


def _pick_task(details: JsonObject, plan: Plan) -> PickTask:
    branch, part, start = text_option(details, "branch"), text_option(details, "part"), f"{plan.options.branch}-"
    if not all(name is None or (name.startswith(start) and name.split() == [name]) for name in (branch, part)):
        raise CallFailed("invalid_option", f"perdure.pick() makes only branches whose names begin with {start}")
    return PickTask(
        commit_id(details.get("onto"), "onto"),
        commit_ids(details, "commits"),
        check_of(details, "A pick", plan),
        optional_commit(details, "baseline"),
        branch,
        optional_commit(details, "replace"),
        part,
        optional_commit(details, "with"),
        text_option(details, "message"),
    )


def _commit_task(details: JsonObject) -> CommitTask:
    if bool(message := text_option(details, "message")) == bool(details.get("amend")):
        raise CallFailed("invalid_option", "perdure.commit() needs either message or amend.")
    return CommitTask(message)


def ask_task(request: JsonObject) -> AskTask:
    details = details_of(request)
    if not 0 < len(details["question"].strip()) <= _MAX_QUESTION:
        raise CallFailed("invalid_option", f"A question has 1 to {_MAX_QUESTION:,} characters. Put the rest in detail.")
    detail = details.get("detail")
    if detail and len(detail) > _MAX_DETAIL:
        detail = f"{detail[:_MAX_DETAIL]}\n[{len(detail) - _MAX_DETAIL:,} more characters]"
    default = (details["default"],) if "default" in details else ()
    return AskTask(details["question"], detail, details.get("schema"), seconds_of(details), default)
