"""The sample answers that calls receive with `--stub` and in a simulation."""

from typing import assert_never

from perdure.agent.output import structured_output
from perdure.common.values import Json
from perdure.model.calls import AgentTask, Call, DiffTask, ExecTask, MergeTask
from perdure.script.sample import sample


def stub_answer(call: Call) -> Json:
    ran = {"exitCode": 0, "stdout": "", "stderr": "", "timedOut": False}
    tests = {"tests": {"passed": 0, "failed": 0, "skipped": 0, "error": None}}
    match call.task:
        case ExecTask(junit=junit):
            return ran | tests if junit else ran
        case DiffTask():
            return {"files": [], "patch": "", "truncated": False}
        case MergeTask(check=check, junit=junit):
            checked = check and (ran | tests | {"regressions": []} if junit else ran)
            return {"merged": True, "conflicts": [], "conflictNotes": "", "check": checked, "commit": None}
        case AgentTask(schema=schema):
            return (
                f"(stub answer to call {call.id.number})"
                if schema is None
                else sample(structured_output(schema).schema)
            )
        case _:
            assert_never(call.task)
