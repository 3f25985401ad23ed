"""Turns each kind of call that a script makes into a task. An invalid call raises CallFailed."""

from collections.abc import Callable
from typing import assert_never

from perdure.common.text import well_formed
from perdure.common.values import Json, JsonObject, digest
from perdure.model.calls import (
    Argv,
    AskTask,
    CallFailed,
    CallKind,
    DiffTask,
    ExecTask,
    MergeTask,
    Task,
    command_in_words,
)
from perdure.model.options import MAX_CONCURRENCY, MAX_WAIT_SECONDS, Options
from perdure.model.plan import Plan
from perdure.replay.core.agent_tasks import agent_key, agent_task, parsed, text_option

_DEFAULT_TIMEOUT_SECONDS = 3600.0
_MAX_QUESTION, _MAX_DETAIL = 2000, 20_000


def task_for(
    kind: CallKind, request: JsonObject, plan: Plan, warn: Callable[[str], None], *, is_bb: bool
) -> tuple[Task, str, str]:
    """Returns the task, its key and the text for its default label.

    Resumes match calls by key, so the way that a key is computed must never change.
    """
    match kind:
        case "agent":
            agent = agent_task(request, plan, warn, is_bb=is_bb)
            return agent, agent_key(agent, plan), agent.prompt or " "
        case "exec":
            command = _exec_task(request, plan)
            key = digest(("exec", command.argv, plan.options.stub, *filter(None, [command.junit])))
            return command, key, command_in_words(command.argv)
        case "merge":
            merge = _merge_task(request, plan)
            return merge, digest(("merge", merge.check, plan.options.stub, *filter(None, [merge.junit]))), ""
        case "diff":
            return DiffTask(), digest(("diff", plan.options.stub)), ""
        case _:
            assert_never(kind)


def slots_for(kind: CallKind, options: Options) -> int:
    """Returns how many calls of this kind may run at once."""
    match kind:
        case "agent":
            return options.concurrency
        case "exec" | "diff":
            return options.exec_concurrency
        case "merge":
            return 2 * MAX_CONCURRENCY
        case _:
            assert_never(kind)


def details_of(request: JsonObject) -> JsonObject:
    details: JsonObject = parsed(request["details"], "invalid_option", "An option")
    return details


def argv_of(command: Json, what: str, plan: Plan) -> Argv:
    """Returns a command's argv. A string runs in a shell, and an array's items reach the program unchanged."""
    if not (plan.options.allow_exec or plan.options.stub):
        raise CallFailed("no_grant", f"{what} runs a command. Start the run with --allow-exec.")
    argv = ["bash", "-c", command] if isinstance(command, str) and command.strip() else command
    if not (
        isinstance(argv, list) and argv and all(type(part) in (str, int) and "\0" not in str(part) for part in argv)
    ):
        raise CallFailed("invalid_option", f"{what} needs a command: an array of strings, or text for a shell.")
    return tuple(well_formed(str(part)) for part in argv)


def _exec_task(request: JsonObject, plan: Plan) -> ExecTask:
    details = details_of(request)
    argv = argv_of(details.get("command"), "perdure.exec()", plan)
    if (junit := _report_path(details)) and not request.get("tree"):
        raise CallFailed(
            "invalid_option", "The option junit needs a worktree, because the report is deleted once read."
        )
    return ExecTask(argv, _seconds(details) or _DEFAULT_TIMEOUT_SECONDS, bool(details.get("repeatable")), junit)


def _merge_task(request: JsonObject, plan: Plan) -> MergeTask:
    details = details_of(request)
    if plan.options.permissions == "read-only":
        raise CallFailed("no_grant", "perdure.merge() writes to the repository. Leave out --permissions read-only.")
    check = argv_of(details["check"], "A merge's check", plan) if "check" in details else None
    if (junit := _report_path(details)) and not check:
        raise CallFailed("invalid_option", "The option junit needs a check that writes the report.")
    return MergeTask(check, text_option(details, "message"), _seconds(details) or _DEFAULT_TIMEOUT_SECONDS, junit)


def _report_path(details: JsonObject) -> str | None:
    path = text_option(details, "junit")
    if path and (path.startswith("/") or "\0" in path or ".." in path.split("/") or not path.endswith(".xml")):
        raise CallFailed("invalid_option", f"junit is {path!r}. Give the path of an .xml file from the workspace.")
    return path or None


def ask_task(request: JsonObject) -> AskTask:
    details = details_of(request)
    if not 0 < len(details["question"].strip()) <= _MAX_QUESTION:
        raise CallFailed("invalid_option", f"A question has 1 to {_MAX_QUESTION:,} characters. Put the rest in detail.")
    detail = details.get("detail")
    if detail and len(detail) > _MAX_DETAIL:
        detail = f"{detail[:_MAX_DETAIL]}\n[{len(detail) - _MAX_DETAIL:,} more characters]"
    default = (details["default"],) if "default" in details else ()
    return AskTask(details["question"], detail, details.get("schema"), _seconds(details), default)


def _seconds(details: JsonObject) -> float | None:
    if (ms := details.get("timeoutMs")) is None:
        return None
    if type(ms) not in (int, float) or ms <= 0:
        raise CallFailed("invalid_option", "timeoutMs must be a number above 0.")
    return float(min(ms / 1000, MAX_WAIT_SECONDS))
