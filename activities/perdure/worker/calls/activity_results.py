"""Packs a call's outcome and progress for Temporal, with what a person who opens its activity wants to know."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import structlog
from temporalio.common import RawValue
from temporalio.converter import PayloadConverter
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from perdure.common.text import well_formed
from perdure.common.values import JsonObject, to_plain
from perdure.model import names
from perdure.model.calls import AgentTask, Call, Outcome
from perdure.model.entries import Entry
from perdure.model.plan import Plan, PlanFlag
from perdure.replay.core.problems import problem_of
from perdure.replay.workflow.failures import untraced
from perdure.replay.workflow.payloads import EXTERNAL_FROM_BYTES, pack, with_transcript_claim
from perdure.store.record import CallRecord
from perdure.views.activity import progress_of, tools_of

_MAX_MESSAGE = 2000
_REFERRED_TO_FROM_BYTES = EXTERNAL_FROM_BYTES - 6000  # the rest of a payload must not push a copy into the store

log = structlog.get_logger()


def heartbeat_of(call: Call, record: CallRecord | None, plan: Plan) -> RawValue | None:
    with _for_display():
        if record:
            return _packed(progress_of(call, record.entries, record.usage, is_waiting=record.is_waiting), call, plan)
    return None


def result_of(call: Call, outcome: Outcome, entries: Sequence[Entry], plan: Plan) -> RawValue:
    """Raises ApplicationError for bad news, which makes it stand out in the UI. The workflow reads it as an outcome."""
    fields: JsonObject = {"status": outcome.status}
    with _for_display():
        if tools := tools_of(call, entries):
            fields["tools"] = tools
    is_large = outcome.stored is not None and outcome.stored.size >= _REFERRED_TO_FROM_BYTES
    result = _packed(fields | to_plain(outcome.by_reference() if is_large else outcome), call, plan)
    if outcome.failure:
        kind, message = names.CALL_FAILED, f"{outcome.failure.code}: {outcome.failure.message[:_MAX_MESSAGE]}"
    else:
        kind, message = names.CALL_PROBLEM, problem_of(call.task.kind, outcome) or ""
    if not (message and PlanFlag.INSPECTION in plan.flags):
        return result
    benign = ApplicationErrorCategory.BENIGN  # the worker is well, so its log and its metrics are left alone
    error = ApplicationError(well_formed(message), result, type=kind, non_retryable=True, category=benign)
    raise untraced(error, PayloadConverter.default)


@contextmanager
def _for_display() -> Iterator[None]:
    """A transcript that cannot be shown must not keep its call from ending."""
    try:
        yield
    except Exception:
        log.exception("call.not_shown")


def _packed(fields: JsonObject, call: Call, plan: Plan) -> RawValue:
    if not (isinstance(call.task, AgentTask) or "stored" in fields):
        return pack(fields)
    command = f"perdure show {shlex.quote(plan.run_id)} {call.id.number} --full"
    return with_transcript_claim(pack({"transcript": command, **fields}), call)
