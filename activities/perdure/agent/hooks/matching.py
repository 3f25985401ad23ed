"""Decides whether a hook is meant for a tool call."""

import re
from pathlib import Path

import regex

from perdure.common.values import JsonObject
from perdure.model.project import DenyRule, Hook
from perdure.model.rules import matches, names_tool
from perdure.tools.globs import Globs
from perdure.workspace.sandbox.bounds import Bounds

CONDITION = re.compile(r"([^\s()]+)\s*(?:\((.*)\))?", re.S)
_LIST = re.compile(r"[\w ,|-]+", re.A)


def is_named(name: str, matcher: str) -> bool:
    """Whether a matcher, which is a list of names or else a regular expression, covers a tool. Raises regex.error."""
    if matcher in ("", "*"):
        return True
    if _LIST.fullmatch(matcher):
        return name in (each.strip() for each in re.split("[,|]", matcher))
    return regex.search(matcher, name) is not None


def is_met(hook: Hook, name: str, given: JsonObject, bounds: Bounds, folder: Path) -> bool:
    """Whether a call meets the hook's `if`. In doubt it does. `folder` is the hook's, as the agent sees it."""
    if not (rule := CONDITION.fullmatch(hook.condition or "")):
        return True
    if not names_tool(rule[1], name):
        return False
    if (scope := (rule[2] or "").strip()) in ("", "*"):
        return True
    match name, given:
        case "Bash", {"command": str(command)}:
            return _may_run(command, scope)
        case "Read" | "Write" | "Edit", {"file_path": str(file)}:
            return _is_at(file, scope, bounds, folder)
        case "Skill", {"skill": str(skill)}:
            return any(matches(scope, each) for each in (skill, skill.rpartition(":")[2]))
    return True


def _may_run(command: str, scope: str) -> bool:
    from perdure.tools.commands.checks import refusal  # most runs have no use for the grammar
    from perdure.tools.commands.parse import parse

    has_arguments = " " in re.sub(r"[ :]\*$", "", scope)
    if (has_arguments and re.search(r"[$`]", command)) or not parse(command).is_clear:
        return True
    return refusal(command, [DenyRule("Bash", scope, "", "")], None) is not None


def _is_at(file: str, scope: str, bounds: Bounds, folder: Path) -> bool:
    """As in a rule, a path that begins with two slashes is absolute, and one with one slash is the project's."""
    glob = scope[1:] if scope.startswith("//") else f".{scope}" if scope.startswith("/") else scope
    try:
        return bool(Globs(glob, bounds, folder).select([file, str(bounds.resolve(file))]))
    except (OSError, ValueError):
        return True
