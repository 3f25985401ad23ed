"""Says when the result of a call that succeeded is bad news."""

from perdure.model.calls import CallKind, Outcome


def problem_of(kind: CallKind, outcome: Outcome) -> str | None:
    if outcome.status != "succeeded":
        return None
    value = outcome.value
    if kind == "exec" and value["exitCode"]:
        return "timed out" if value["timedOut"] else f"exit {value['exitCode']}"
    if kind == "merge" and not value["merged"]:
        return "conflict" if value["conflicts"] else "check failed"
    if kind == "pick" and not value["picked"]:
        return "conflict" if value["conflict"] else "check failed"
    return None
