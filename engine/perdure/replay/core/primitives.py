"""Turns what a script passed to `perdure.exec`, `merge` and `ask` into tasks. Each function raises CallFailed."""

from perdure.common.text import well_formed
from perdure.common.values import Json, JsonObject
from perdure.model.calls import Argv, AskTask, CallFailed, ExecTask, MergeTask
from perdure.model.options import MAX_WAIT_SECONDS
from perdure.model.plan import Plan
from perdure.replay.core.agent_tasks import parsed, text_option

_DEFAULT_TIMEOUT_SECONDS = 3600.0
_MAX_QUESTION, _MAX_DETAIL = 2000, 20_000


def details_of(request: JsonObject) -> JsonObject:
    details: JsonObject = parsed(request["details"], "invalid_option", "An option")
    return details


def argv_of(command: Json, what: str, plan: Plan) -> Argv:
    """Text is for a shell. An array's items reach the program as they are."""
    if not (plan.options.allow_exec or plan.options.stub):
        raise CallFailed("no_grant", f"{what} runs a command. Start the run with --allow-exec.")
    argv = ["bash", "-c", command] if isinstance(command, str) and command.strip() else command
    if not (
        isinstance(argv, list) and argv and all(type(part) in (str, int) and "\0" not in str(part) for part in argv)
    ):
        raise CallFailed("invalid_option", f"{what} needs a command: an array of strings, or text for a shell.")
    return tuple(well_formed(str(part)) for part in argv)


def exec_task(request: JsonObject, plan: Plan) -> ExecTask:
    details = details_of(request)
    argv = argv_of(details.get("command"), "perdure.exec()", plan)
    return ExecTask(argv, _seconds(details) or _DEFAULT_TIMEOUT_SECONDS, bool(details.get("repeatable")))


def merge_task(request: JsonObject, plan: Plan) -> MergeTask:
    details = details_of(request)
    if plan.options.permissions == "read-only":
        raise CallFailed("no_grant", "perdure.merge() writes to the repository. Leave out --permissions read-only.")
    check = argv_of(details["check"], "A merge's check", plan) if "check" in details else None
    return MergeTask(check, text_option(details, "message"), _seconds(details) or _DEFAULT_TIMEOUT_SECONDS)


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
