"""Checks whether a run's result holds a finding, for `--fail-on`."""

import re

from perdure.common.values import Json


def value_at(pointer: str, result: Json) -> Json:
    """Returns the value at a JSON pointer. Raises LookupError if there is none."""
    for escaped in pointer.split("/")[1:]:
        key = escaped.replace("~1", "/").replace("~0", "~")
        if isinstance(result, list) and re.fullmatch(r"0|[1-9][0-9]{0,9}", key):
            result = result[int(key)]
        elif isinstance(result, dict):
            result = result[key]
        else:
            raise LookupError(key)
    return result


def is_finding(value: Json) -> bool:
    return bool(value.strip() if isinstance(value, str) else value)
