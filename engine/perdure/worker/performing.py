"""Does one call's work, and turns however it ends into an outcome."""

import msgspec
import structlog

from perdure.agent.output import structured_output
from perdure.common.errors import Refused
from perdure.common.text import byte_size, size_in_words
from perdure.common.values import MAX_VALUE_BYTES, readable_json
from perdure.run.calls import Call, CallFailed, CallHeld, Failure, Outcome
from perdure.store.calls import LeaseLost, Revoked
from perdure.store.record import CallRecord
from perdure.worker.resources import Resources

log = structlog.get_logger()


async def perform(call: Call, record: CallRecord, resources: Resources) -> Outcome:
    runner = await resources.runner(call.id.run_key)
    plan, task, warnings = runner.plan, call.task, []
    try:
        if task.schema is not None:
            warnings += structured_output(task.schema).warnings
        if plan.options.stub:
            return Outcome("succeeded", runner.stub(call), warnings=tuple(warnings))
        equipment = await resources.equipment(plan)
        if equipment.models.prices.rates(task.model, 0).is_estimate:
            warnings.append(
                f"{task.model} has no known price, so its cost is estimated high. Set [prices] in config.toml."
            )
        warnings += [
            f"--env {name} has no value on the worker." for name in plan.options.env if name not in equipment.granted
        ]
        value = await runner.run(call, record, equipment)
        if byte_size(value if isinstance(value, str) else readable_json(value)) > MAX_VALUE_BYTES:
            limit = size_in_words(MAX_VALUE_BYTES)
            raise CallFailed(
                "result_limit", f"The result is larger than the limit of {limit}. Have the agent write a file."
            )
    except CallHeld as held:
        return Outcome("held", hold=held.hold)
    except CallFailed as failed:
        return Outcome("failed", failure=failed.failure, warnings=tuple(warnings))
    except Refused as refused:
        return Outcome("failed", failure=Failure("internal", str(refused)))
    except (Revoked, LeaseLost):
        raise
    except Exception as error:  # trying again would most likely meet it again, for ever and in silence
        log.exception("call.crashed", run=plan.run_id, call=call.id.number)
        return Outcome(
            "failed", failure=Failure("internal", f"The worker met an error: {error!r}. Its log has the trace.")
        )
    return Outcome("succeeded", value, warnings=tuple(warnings))


async def conclude(outcome: Outcome, record: CallRecord, resources: Resources) -> Outcome:
    """The outcome is in the store before anyone hears of it."""
    if outcome.status != "held":
        left = await (await resources.runner(record.lease.call.run_key)).clear_up(record)
        warnings = outcome.warnings + left.warnings
        outcome = msgspec.structs.replace(outcome, wrote=left.wrote, branches=left.branches, warnings=warnings)
    return await record.release(outcome) or outcome
