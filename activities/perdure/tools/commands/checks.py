"""Says why a piece of bash may not run: a rule denies a part of it, or a list of commands leaves a part out."""

import re
from collections.abc import Sequence

from perdure.model.project import DenyRule
from perdure.model.rules import matches
from perdure.tools.commands.parse import MAX_PARSED_BYTES, Command, Parsed, parse
from perdure.tools.commands.read_only import is_find_with_effects, is_read_only
from perdure.tools.commands.wrappers import wrapped_by

_MAX_DEPTH = 16
_OPERATOR = re.compile(r" ?([|&;<>]+) ?")
_UNCLEAR = f"It is longer than {MAX_PARSED_BYTES:,} bytes or cannot be parsed for certain"


class _TooInvolved(Exception):
    pass


class _Reader:
    """Parses one command's nested scripts, within one limit for all of them."""

    def __init__(self) -> None:
        self._bytes_left = 3 * MAX_PARSED_BYTES

    def parse(self, script: str) -> Parsed:
        self._bytes_left -= min(len(script), MAX_PARSED_BYTES)
        if self._bytes_left < 0:
            raise _TooInvolved
        return parse(script)


def refusal(script: str, denied: Sequence[DenyRule], listed: Sequence[str] | None) -> str | None:
    """Returns the reason, if there is one. `listed` has the patterns of an agent that may run only some commands."""
    try:
        if denied and (reason := _denial(script, denied, _Reader(), 0)):
            return reason
        return None if listed is None or script.strip() in listed else _unlisted(script, listed, _Reader(), 0)
    except _TooInvolved:
        return "It nests too many commands to be checked against the project's rules. Write it more simply."


def _denial(part: Command | str, rules: Sequence[DenyRule], reader: _Reader, depth: int) -> str | None:
    if depth > _MAX_DEPTH:
        raise _TooInvolved
    inner: Sequence[Command | str]
    if isinstance(part, Command):
        if not part.words:
            return None
        forms, inner, note = _forms(part), wrapped_by(part).runs, ""
        rule = next((rule for rule in rules if any(matches(rule.scope or "", form) for form in forms)), None)
    else:
        parsed = reader.parse(part)
        forms, inner = {_spaced(text) for text in (part, *parsed.statements)}, parsed.commands
        note = "" if parsed.is_clear else f" {_UNCLEAR}, so quoted text was also taken for commands."
        # Only these can be meant for more than one simple command, as `curl * | sh` and `*DROP TABLE*` are.
        wide = (rule for rule in rules if re.search(r"^\*|[|&;<>]", rule.scope or ""))
        rule = next((rule for rule in wide if _matches_any(_spaced(rule.scope or ""), forms)), None)
    if rule:
        return f"{_quoted(part)} is denied by the rule {rule} in {rule.source}."
    reason = next(filter(None, (_denial(each, rules, reader, depth + 1) for each in inner)), None)
    return reason and reason + note


def _unlisted(part: Command | str, patterns: Sequence[str], reader: _Reader, depth: int) -> str | None:
    if depth > _MAX_DEPTH:
        raise _TooInvolved
    inner: Sequence[Command | str]
    if isinstance(part, str):
        if reason := _effect_of(parsed := reader.parse(part)):
            return reason
        inner = parsed.commands
    elif not part.words or _is_listed(part, patterns):
        return None
    elif (wrapped := wrapped_by(part)).is_all:
        inner = wrapped.runs
    else:
        return f"{_quoted(part)} is not one of your commands."
    return next(filter(None, (_unlisted(each, patterns, reader, depth + 1) for each in inner)), None)


def _effect_of(parsed: Parsed) -> str | None:
    """Describes what a script could do by other means than its commands."""
    if not parsed.is_clear:
        return f"{_UNCLEAR}. Write it more simply."
    if parsed.writes:
        return f"{_quoted(parsed.writes[0])} writes to a file."
    if parsed.evaluated:
        return f"{_quoted(parsed.evaluated[0])} could run other commands."
    # Programs and the shell are steered by names such as PATH, and a few such as https_proxy.
    steering = [name for name in parsed.variables if not name.islower() or name.endswith("_proxy")]
    return f"Setting {_quoted(steering[0])} could change what a command does." if steering else None


def _is_listed(command: Command, patterns: Sequence[str]) -> bool:
    name = command.words[0]
    if name.is_computed:
        return False
    if is_find_with_effects(command):
        return not _forms(command).isdisjoint(patterns)
    forms = {str(command)} if " " in name.text else _forms(command)
    return is_read_only(command) or any(_matches_any(pattern, forms) for pattern in patterns)


def _forms(command: Command) -> set[str]:
    return {" ".join(command.texts), str(command)}


def _matches_any(pattern: str, forms: set[str]) -> bool:
    return any(matches(pattern, form) for form in forms)


def _spaced(text: str) -> str:
    return _OPERATOR.sub(r" \1 ", " ".join(text.split())).strip()


def _quoted(part: Command | str) -> str:
    return f"`{text[:200]}...`" if len(text := str(part)) > 200 else f"`{text}`"
