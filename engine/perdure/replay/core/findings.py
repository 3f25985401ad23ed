"""Whether a result holds a finding."""

import re

from perdure.common.values import Json


def value_at(pointer: str, result: Json) -> Json:
    """Raises LookupError."""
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
