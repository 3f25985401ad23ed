"""What the text of a rule on tools means. Rules on paths have a syntax of their own."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from perdure.model.project import DenyRule


def names_tool(pattern: str, name: str) -> bool:
    """Whether the part of a rule before its brackets matches a tool. `mcp__db` matches every tool of the server db."""
    return fnmatchcase(name, pattern) or name.startswith(f"{pattern}__")


def rule_removing(name: str, rules: Iterable[DenyRule]) -> DenyRule | None:
    """Returns a rule that denies a whole tool. As in Claude Code, what may not be read may not be changed either."""
    names = (name, "Read") if name in ("Edit", "Write") else (name,)
    whole = (rule for rule in rules if rule.scope is None)
    return next((rule for rule in whole if names_tool(rule.tool, name) or rule.tool in names), None)


def matches(pattern: str, text: str) -> bool:
    """Whether a pattern matches all of a text. `*` stands for any text, and `ls *` and `ls:*` also match `ls`."""
    first, *rest = _pieces(pattern)
    if not rest:
        return text == first
    if rest == [""] and first == f"{text} ":
        return True
    if not text.startswith(first):
        return False
    at = len(first)
    for piece in rest[:-1]:  # a regular expression would backtrack
        if (at := text.find(piece, at)) < 0:
            return False
        at += len(piece)
    return text.endswith(rest[-1], at)


@lru_cache(4096)
def _pieces(pattern: str) -> list[str]:
    pattern = re.sub(r" ?: ?\*$", " *", " ".join(pattern.split()))
    return [piece.replace("\\*", "*") for piece in re.split(r"(?<!\\)\*", pattern)]


def blocked_domain(scope: str) -> str | None:
    """Returns the domain to block, with its subdomains, for a scope such as `domain:*.example.com`.

    Returns None if no one domain covers the scope.
    """
    host = scope.partition(":")[2].strip().lower().removeprefix("*.").removesuffix(".")
    try:
        host = host.encode("idna").decode()
    except UnicodeError:
        return None
    return host if re.fullmatch(r"[a-z0-9-]+(\.[a-z0-9-]+)+", host) else None
