"""Describes what a run needs from a person, and which command to type."""

import shlex

from perdure.common.values import JsonObject, readable_json
from perdure.model.summary import Summary
from perdure.model.units import UNFINISHED_STATES
from perdure.views.costs import next_ceiling

_MAX_SHOWN = 10
_REMEDIES = {
    "timeout": " --timeout TIME",
    "max_cost": " --max-cost USD",
    "agent_limit": " --max-agents N",
    "budget": " --budget TOKENS",
    "turn_limit": " --max-turns N",
}


def question_in_words(question: JsonObject) -> str:
    schema = question.get("schema")
    form = (
        "yes or no"
        if schema == {"type": "boolean"}
        else schema is not None and f"JSON that fits {readable_json(schema)}"
    )
    default = f"; the default is {readable_json(question['default'])}" if "default" in question else ""
    expiry = f"; until {question['expires']}" if question.get("expires") else ""
    lines = [
        f"Question {question['id']}: {question['question']}",
        question.get("detail"),
        f"({form or 'any text'}{default}{expiry})",
    ]
    return "\n".join(filter(None, lines))


def needs_of(summary: Summary) -> str:
    """Returns the reason for the run's status, its open questions, and the next command to type."""
    error, reason = summary.error, summary.reason or ""
    lines = [reason.removesuffix(error.message).strip(), str(error)] if error else [reason]
    for question in summary.questions[:_MAX_SHOWN]:
        which = f" --question {question['id']}" if len(summary.questions) > 1 else ""
        lines += [question_in_words(question), f"To answer: perdure answer {shlex.quote(summary.run_id)} VALUE{which}"]
    return "\n".join(filter(None, [*lines, *(unit_steps(summary) or [_next_step(summary)])]))


def unit_steps(summary: Summary) -> list[str]:
    """If the run has failed or blocked units, returns the commands that list them, and then the run's next step."""
    steps = [
        f"To list the {state} units: perdure units {shlex.quote(summary.run_id)} --state {state}"
        for state in UNFINISHED_STATES
        if state in summary.units
    ]
    return [*steps, *filter(None, [_next_step(summary)])] if steps else []


def _next_step(summary: Summary) -> str:
    run = shlex.quote(summary.run_id)
    match summary.status:
        case "running":
            return f"For its result: perdure result {run} --wait"
        case "paused":
            return f"To continue: perdure unpause {run}" + (
                f" --max-cost {next_ceiling(summary) or 'USD'}" if "--max-cost" in (summary.reason or "") else ""
            )
        case "failed" if summary.schedule and summary.error and summary.error.code == "refused":
            return f"Once that is fixed: perdure schedule trigger {shlex.quote(summary.schedule)}"
        case "failed" | "degraded" | "stopped":
            codes = [*([summary.error.code] if summary.error else []), *(failure.code for failure in summary.failures)]
            flags = "".join(dict.fromkeys(_REMEDIES.get(code, "") for code in codes))
            return f"To continue, reusing the finished calls: perdure resume {run}{flags}"
    return ""
