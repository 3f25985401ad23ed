"""Performs the effects that need no store or model. Both the worker and the simulation use these functions."""

from pathlib import Path

from perdure.common.errors import Refused
from perdure.common.values import JsonObject, to_plain
from perdure.model.commands import CheckQuestion, CheckValue, LoadedChild
from perdure.model.plan import Plan
from perdure.model.summary import RunError
from perdure.planning.checks import args_faults
from perdure.planning.project import project_at
from perdure.replay.core.frames import located
from perdure.script.parsed import Reference, ScriptError
from perdure.script.sample import sample
from perdure.script.schema import InvalidSchema, Schema


def load_child(reference: Reference, plan: Plan) -> LoadedChild:
    commit = plan.config_commit
    if plan.options.repo and plan.checkout and reference.name is not None:
        commit = commit or plan.checkout.base_commit  # unlike a path, a name is looked up through symlinks
    try:
        with project_at(Path(plan.options.workspace), commit, plan.options.project_settings) as project:
            return LoadedChild(project.as_planned(plan.plugins, plan.script.plugin).child(reference))
    except ScriptError as error:
        return LoadedChild(error=to_plain(located(RunError("invalid_script", error.message), error.location)))
    except (Refused, OSError) as error:
        return LoadedChild(error=to_plain(RunError("unknown_workflow", str(error))))


def faults_in(check: CheckValue) -> str | None:
    if check.name == "args":
        return args_faults(check.schema, check.value, is_missing=check.value is None)
    return Schema(check.schema).faults(check.value, check.name)


def check_question(question: CheckQuestion) -> JsonObject:
    try:
        schema = Schema(question.schema)
    except InvalidSchema as error:
        return {"fault": f"The schema is not valid: {error}"}
    faults = question.default and schema.faults(question.default[0], "default")
    return {"fault": f"The default does not fit the schema. {faults}"} if faults else {"sample": sample(schema)}
