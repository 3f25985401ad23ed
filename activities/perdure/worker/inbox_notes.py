"""Decides which scheduled runs go to the inbox."""

from perdure.model.summary import Summary
from perdure.replay.core.findings import is_finding, value_at


def scheduled_note(summary: Summary, fail_on: str | None) -> str | None:
    """Returns the reason why a person should look at a scheduled run that has ended, if there is one."""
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
