"""Turns a script's `perdure.activity()` into a task. An invalid call raises CallFailed."""

import shlex

from perdure.common.text import byte_size, size_in_words
from perdure.common.values import JsonObject, digest
from perdure.model.activity_names import fault_in, is_granted
from perdure.model.calls import ActivityTask, CallFailed
from perdure.model.plan import Plan
from perdure.replay.core.agent_tasks import parsed, text_option
from perdure.replay.core.details import details_of, seconds_of

# Temporal refuses a payload of 2 MB, and a codec may add to the size.
_MAX_INPUT_BYTES = 1 << 20
_DEFAULT_SECONDS = 600.0
_DEFAULT_ATTEMPTS, _MOST_ATTEMPTS = 5, 1000
_SHORTEST_SECONDS = 0.001  # Temporal takes a timeout that rounds to zero for none at all


def activity_task(request: JsonObject, plan: Plan) -> tuple[ActivityTask, str]:
    """Returns the task and its key."""
    details = details_of(request)
    name, queue, input_json = details.get("name"), text_option(details, "taskQueue"), details.get("inputJson")
    if not isinstance(name, str):
        raise CallFailed("invalid_option", "perdure.activity() needs an activity's name, as a string.")
    if fault := fault_in(name, queue):
        raise CallFailed("invalid_option", f"perdure.activity() cannot make this call: {fault}.")
    if not (plan.options.stub or is_granted(name, queue, plan.options.allow_activity)):
        grant = shlex.quote(f"{name}@{queue}" if queue else name)
        raise CallFailed(
            "no_grant", f"The activity {name} is not granted. Start the run with --allow-activity {grant}."
        )
    if byte_size(input_json or "") > _MAX_INPUT_BYTES:
        limit = size_in_words(_MAX_INPUT_BYTES)
        raise CallFailed("input_limit", f"The input of {name} is larger than the limit of {limit}. Pass a reference.")
    arguments = [] if input_json is None else [parsed(input_json, "invalid_option", "The input")]
    if type(attempts := details.get("attempts", _DEFAULT_ATTEMPTS)) is not int or not 0 < attempts <= _MOST_ATTEMPTS:
        raise CallFailed("invalid_option", f"attempts must be a whole number from 1 to {_MOST_ATTEMPTS:,}.")
    seconds = max(seconds_of(details) or _DEFAULT_SECONDS, _SHORTEST_SECONDS)
    task = ActivityTask(
        name, seconds, attempts, input_json, queue, seconds_of(details, "heartbeatMs"), details.get("sample")
    )
    return task, digest(("activity", name, arguments, queue, plan.options.stub))
