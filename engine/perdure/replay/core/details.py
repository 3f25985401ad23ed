"""Reads the options that a script gave with a call. An invalid one raises CallFailed."""

import re

from perdure.common.text import well_formed
from perdure.common.values import Json, JsonObject
from perdure.model.calls import Argv, CallFailed, Check
from perdure.model.options import MAX_WAIT_SECONDS
from perdure.model.plan import Plan
from perdure.replay.core.agent_tasks import parsed, text_option

DEFAULT_TIMEOUT_SECONDS = 3600.0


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


def check_of(details: JsonObject, what: str, plan: Plan) -> Check | None:
    argv = argv_of(details["check"], f"{what}'s check", plan) if "check" in details else None
    if (junit := report_path(details)) and not argv:
        raise CallFailed("invalid_option", "The option junit needs a check that writes the report.")
    setup = argv_of(details["setup"], f"{what}'s setup", plan) if "setup" in details else None
    seconds = seconds_of(details) or DEFAULT_TIMEOUT_SECONDS
    return Check(argv, seconds, setup, junit) if argv else None


def report_path(details: JsonObject) -> str | None:
    path = text_option(details, "junit")
    if path and (path.startswith("/") or "\0" in path or ".." in path.split("/") or not path.endswith(".xml")):
        raise CallFailed("invalid_option", f"junit is {path!r}. Give the path of an .xml file from the workspace.")
    return path or None


def seconds_of(details: JsonObject, name: str = "timeoutMs") -> float | None:
    if (ms := details.get(name)) is None:
        return None
    if type(ms) not in (int, float) or ms <= 0:
        raise CallFailed("invalid_option", f"{name} must be a number above 0.")
    return float(min(ms / 1000, MAX_WAIT_SECONDS))


def commit_id(value: Json, name: str) -> str:
    """A branch's name is not taken, because it could mean another commit when the run is resumed."""
    if not (isinstance(value, str) and re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", value)):
        raise CallFailed("invalid_option", f"{name} needs the full id of a commit, as git rev-parse prints it.")
    return value


def optional_commit(details: JsonObject, name: str) -> str | None:
    return commit_id(details[name], name) if name in details else None


def commit_ids(details: JsonObject, name: str) -> tuple[str, ...]:
    if not isinstance(given := details.get(name, []), list):
        raise CallFailed("invalid_option", f"{name} must be an array.")
    return tuple(commit_id(each, name) for each in given)
