"""The sample answers that calls receive with `--stub` and in a simulation."""

from typing import assert_never

from perdure.agent.output import structured_output
from perdure.common.values import Json
from perdure.model.calls import AgentTask, Call, DiffTask, ExecTask, MergeTask
from perdure.script.sample import sample


def stub_answer(call: Call) -> Json:
    ran = {"exitCode": 0, "stdout": "", "stderr": "", "timedOut": False}
    match call.task:
        case ExecTask(junit=junit):
            return ran | ({"tests": {"passed": 0, "failed": 0, "skipped": 0, "error": None}} if junit else {})
        case DiffTask():
            return {"files": [], "patch": "", "truncated": False}
        case MergeTask(check=check):
            return {"merged": True, "conflicts": [], "conflictNotes": "", "check": check and ran, "commit": None}
        case AgentTask(schema=schema):
            return (
                f"(stub answer to call {call.id.number})"
                if schema is None
                else sample(structured_output(schema).schema)
            )
        case _:
            assert_never(call.task)
