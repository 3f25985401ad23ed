"""The sample answers that calls receive with `--stub` and in a simulation."""

from typing import assert_never

from perdure.agent.output import structured_output
from perdure.common.values import Json, parse_json
from perdure.model.calls import (
    ActivityTask,
    AgentTask,
    Call,
    CommitTask,
    DiffTask,
    ExecTask,
    MergeTask,
    PickTask,
    SyncTask,
)
from perdure.model.commands import AboutMigration, BranchEffect, ListCommits
from perdure.script.sample import sample

STUB_COMMIT = "0" * 40


def stub_value(effect: BranchEffect) -> Json:
    """Returns what an effect finds on a branch that has no commits."""
    match effect:
        case ListCommits():
            return {"upstream": STUB_COMMIT, "base": STUB_COMMIT, "commits": [], "copies": []}
        case AboutMigration(_, value_json):
            return parse_json(value_json or "null")
        case _:
            return []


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
        case SyncTask():
            commits = dict.fromkeys(("commit", "upstream"), STUB_COMMIT)
            return {**commits, "before": None, "files": [], "moved": [], "landed": [], "stale": []}
        case PickTask(check=judge):
            judged = judge and (ran | tests | {"regressions": []} if judge.junit else ran)
            return {"picked": True, "commit": STUB_COMMIT, "skipped": [], "conflict": None, "check": judged}
        case CommitTask():
            return {"commit": STUB_COMMIT}
        case ActivityTask(sample=given):
            return {} if given is None else given
        case AgentTask(schema=schema):
            return (
                f"(stub answer to call {call.id.number})"
                if schema is None
                else sample(structured_output(schema).schema)
            )
        case _:
            assert_never(call.task)
