"""The answers that need no store and no model, for a worker and for a rehearsal alike."""

from pathlib import Path

from perdure.agent.output import structured_output
from perdure.common.errors import Refused
from perdure.common.values import Json, JsonObject, to_plain
from perdure.run.calls import AgentTask, Call, ExecTask, MergeTask
from perdure.run.frames import located
from perdure.run.messages import CheckValue, LoadedChild, VetQuestion
from perdure.run.plan import Plan
from perdure.run.summary import RunError
from perdure.script.model import Reference, ScriptError
from perdure.script.sample import sample
from perdure.script.schema import InvalidSchema, Schema
from perdure.worker.project import project_at


def load_child(reference: Reference, plan: Plan) -> LoadedChild:
    commit = plan.config_commit
    if plan.options.repo and plan.checkout and reference.name is not None:
        commit = commit or plan.checkout.base_commit  # a name is looked up through links, which a path is not
    try:
        with project_at(Path(plan.options.workspace), commit) as project:
            return LoadedChild(project.child(reference))
    except ScriptError as error:
        return LoadedChild(error=to_plain(located(RunError("invalid_script", error.message), error.location)))
    except (Refused, OSError) as error:
        return LoadedChild(error=to_plain(RunError("unknown_workflow", str(error))))


def faults_in(check: CheckValue) -> str | None:
    schema = Schema(check.schema)
    if check.name == "args" and check.value is None and schema.faults({}) is None:
        return None
    return schema.faults(check.value, check.name)


def vetted(question: VetQuestion) -> JsonObject:
    try:
        schema = Schema(question.schema)
    except InvalidSchema as error:
        return {"fault": f"The schema is not valid: {error}"}
    faults = question.default and schema.faults(question.default[0], "default")
    return {"fault": f"The default does not fit the schema. {faults}"} if faults else {"sample": sample(schema)}


def stub_answer(call: Call) -> Json:
    ran = {"exitCode": 0, "stdout": "", "stderr": "", "timedOut": False}
    match call.task:
        case ExecTask():
            return ran
        case MergeTask(check=check):
            return {"merged": True, "conflicts": [], "conflictNotes": "", "check": check and ran, "commit": None}
        case AgentTask(schema=schema):
            return (
                f"(stub answer to call {call.id.number})"
                if schema is None
                else sample(structured_output(schema).schema)
            )
