"""Builds the request for a resume: the earlier run's request, with the caller's changes."""

import os
from collections.abc import Mapping
from pathlib import Path

from perdure.agent.cloud_ids import plain_id
from perdure.client.backend import Backend
from perdure.common.errors import Refused
from perdure.common.values import Json, JsonObject
from perdure.local.owner import is_private, private_queue
from perdure.model.names import TASK_QUEUE
from perdure.model.plan import Plan
from perdure.model.providers import DEFAULT_PROVIDER
from perdure.planning.checks import check_resumable
from perdure.planning.requests import SOURCE_FIELDS, stated
from perdure.planning.script_copies import has_edited_copy
from perdure.settings.providers import CLOUDS, PROVIDERS
from perdure.store.runs import RunRow


def resuming_request(plan: Plan, request: JsonObject, given: Mapping[str, Json]) -> JsonObject:
    check_resumable(plan)
    changes = stated(given)
    kept = {
        name: value for name, value in request.items() if name not in (*SOURCE_FIELDS, "reuse", "branch", "task_queue")
    }
    # The model is pinned, so that a newer default or alias does not make every call look edited.
    kept |= {"model": plan.options.model, "resume": plan.run_id}
    provider = PROVIDERS.get(changes.get("provider", ""))
    if provider and provider.family != plan.providers[plan.options.provider or DEFAULT_PROVIDER].family:
        del kept["model"]  # the new provider does not have it
    elif plan.options.provider in CLOUDS and changes.get("provider") not in (None, plan.options.provider):
        kept["model"] = plain_id(kept["model"])  # only the earlier cloud knows its own ids
    kept["workspace"] = None if plan.options.repo else plan.options.workspace
    if isinstance(changes.get("labels"), Mapping):
        changes["labels"] = {**plan.options.labels, **changes["labels"]}
    return {**kept, **({} if changes.keys() & set(SOURCE_FIELDS) else _source(plan, request)), **changes}


def queue_for_resume(backend: Backend, row: RunRow, given: Mapping[str, Json]) -> str | None:
    """Returns the task queue that the run was on. Raises Refused if the resume would take another namespace's run."""
    if not (row.is_in(backend.namespace) or given.get("task_queue")):
        raise Refused(
            f"{row.run_id} ran in {row.location}, and a resume stays there. Set TEMPORAL_NAMESPACE, or move it to "
            f"this namespace by naming a queue: --task-queue {backend.config.task_queue}",
            code="elsewhere",
        )
    if backend.existing is None:
        return TASK_QUEUE
    queue = row.location.task_queue if row.location else None
    # The worker of another home's own queue serves only its owner.
    return None if queue and is_private(queue) and queue != private_queue(backend.home) else queue


def _source(plan: Plan, request: JsonObject) -> JsonObject:
    if not has_edited_copy(plan):
        if request.get("name"):
            return {"name": request["name"]}
        if request.get("file") and (plan.options.repo or plan.config_commit):
            return {"file": request["file"]}
    is_on_worker = plan.script_path != plan.script.path and not Path(plan.script_path).is_file()
    source: JsonObject = {"script": plan.script.source} if is_on_worker else {"file": plan.script_path}
    source["dialect"] = plan.options.dialect
    if plan.script.plugin and plan.script_path != plan.script.path:  # the copy lies outside the script's plugin
        root = next(plugin.root for plugin in plan.plugins if plugin.name == plan.script.plugin)
        folder = os.path.relpath(root, plan.options.workspace) if plan.options.repo else root
        source["plugin_dir"] = [*dict.fromkeys([folder, *plan.options.plugin_dir])]
    return source
