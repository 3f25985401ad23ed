"""Whether a result holds a finding."""

import re

from perdure.common.values import Json
from perdure.run.summary import Summary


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


def scheduled_note(summary: Summary, fail_on: str | None) -> str | None:
    """Why a person should look at a scheduled run that has ended."""
    if summary.schedule is None or summary.status == "stopped":
        return None
    if summary.found or (fail_on is None and is_finding(summary.result)):
        return f"The schedule {summary.schedule} found something."
    if summary.status != "completed":
        return f"A run of the schedule {summary.schedule} went wrong."
    try:
        value_at(fail_on or "", summary.result)
    except LookupError:
        return f"Its result has no {fail_on}, so the schedule {summary.schedule} may miss findings. Check --fail-on."
    return None
