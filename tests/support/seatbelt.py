"""Decides an operation under a Seatbelt profile, by the rules that are known of Seatbelt. No Mac is involved.

The last matching rule wins, but only among rules that name the same operation. A rule that names an operation exactly
beats any that covers it with a star, and the default applies only if no rule matches.
"""

import re
from pathlib import PurePosixPath


def parse(text):
    stack = [[]]
    for token in re.findall(r'"[^"]*"|[()]|[^\s()]+', re.sub(r";.*", "", text)):
        if token == "(":
            stack.append([])
        elif token == ")":
            inner = stack.pop()
            stack[-1].append(inner)
        else:
            stack[-1].append(token.strip('"'))
    [forms] = stack
    return forms


class Profile:
    def __init__(self, arguments):
        pairs = list(zip(arguments[::2], arguments[1::2], strict=False))
        self._parameters = dict(value.split("=", 1) for flag, value in pairs if flag == "-D")
        self._rules = [form for form in parse(dict(pairs)["-p"]) if form[0] in ("allow", "deny")]

    def allows(self, operation, target):
        """`target` is a path, or an address such as localhost:80."""
        words = operation.split("-")
        for name in (operation, *("-".join(words[:count]) + "*" for count in range(len(words), 0, -1)), "default"):
            for verdict, *parts in reversed(self._rules):
                filters = [part for part in parts if isinstance(part, list)]
                if name in parts and (not filters or any(self._matches(each, str(target)) for each in filters)):
                    return verdict == "allow"
        raise AssertionError("the profile has no default")

    def _matches(self, condition, target):
        kind, *given = condition
        values = [self._parameters[each[1]] if isinstance(each, list) else each for each in given]
        match kind:
            case "subpath":
                return any(PurePosixPath(target).is_relative_to(value) for value in values)
            case "literal":
                return target in values
            case "prefix":
                return target.startswith(tuple(values))
            case "local" | "remote":
                return values[1] in (target, f"{target.partition(':')[0]}:*")
        raise AssertionError(f"unknown filter {kind}")
