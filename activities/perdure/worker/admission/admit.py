"""A run's first step, whoever started it: checks the request, makes the plan, and records both."""

import asyncio
import os
from collections.abc import Collection
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote

from temporalio import activity
from temporalio.client import Client
from temporalio.service import RPCError

from perdure.agent.catalog import models_of
from perdure.common.errors import Refused
from perdure.common.threads import in_thread
from perdure.common.values import digest, encode
from perdure.local.owner import other_workers
from perdure.local.state import read_services
from perdure.model.location import RunLocation
from perdure.model.options import Options
from perdure.model.plan import Plan, PlanFlag
from perdure.model.providers import CLAUDE
from perdure.planning.ceilings import with_default_ceiling
from perdure.planning.checks import needs_anthropic_key, providers_of
from perdure.planning.grant_limits import GrantLimits
from perdure.planning.planner import may_use_trees, plan_on_machine, with_real_paths
from perdure.planning.requests import Request, read_request
from perdure.replay.workflow.payloads import Prepared, Start
from perdure.script.parsed import Meta, Script
from perdure.settings.providers import PROVIDERS, installation_fault
from perdure.settings.search_attributes import has_label_attribute, is_searchable
from perdure.settings.temporal import describe_workflow, namespace_id, pollers
from perdure.store import blobs, calls, earlier, inbox, runs, tickets
from perdure.store.connection import Connection
from perdure.worker.admission.branches import check_alone, take_branch, with_inheritance
from perdure.worker.admission.homes import absent_bundle, better_home
from perdure.worker.admission.policy import WorkerPolicy
from perdure.worker.admission.resumes import Predecessor, predecessor_of
from perdure.worker.calls.leases import LeasedCalls
from perdure.worker.context import WorkerContext
from perdure.worker.placement import Elsewhere, Placement
from perdure.workspace.call_context import CallContext
from perdure.workspace.filter_sandbox import FilterSandbox
from perdure.workspace.git.clones import Clone
from perdure.workspace.git.differences import needs_trial
from perdure.workspace.keeper import CHECKOUT, Keeper
from perdure.workspace.run_workspace import RunWorkspace, in_home
from perdure.workspace.worktrees import Worktrees

# The pauses grow by this step, and together outlast the time for which Temporal lists a worker that has gone.
_MOST_RETURNS, _RETURN_STEP_SECONDS = 30, 0.2


async def admit(
    start: Start,
    client: Client,
    policy: WorkerPolicy,
    worker: WorkerContext,
    leased_calls: LeasedCalls,
    placement: Placement,
) -> Prepared:
    """Plans and records the run, or raises Refused. If an earlier attempt has recorded it, that record is used."""

    async def record(plan: Plan, before: Predecessor | None, ended: Collection[str] = ()) -> None:
        has_attributes, location = await asyncio.gather(is_searchable(client), _location(client, policy, start.run_id))
        plan = replace(
            plan,
            ui_url=_link(policy.ui_url or worker.config.ui_url, client.namespace, start.run_id),
            options=replace(plan.options, task_queue=location.task_queue),
            is_searchable=has_attributes,
            has_searchable_labels=bool(plan.options.labels) and await has_label_attribute(client),
            cost_ceiling=policy.limits.max_cost,
            schedule=start.schedule,
            home_queue=None if placement.is_alone else placement.queue,
        )
        await store.write(_record, plan, start, before, location, ended)

    store = worker.store
    if (row := await store.read(runs.by_key, start.run_key)) is None:
        async with AsyncExitStack() as until_recorded:
            try:
                plan, before = await _plan(start, client, policy, worker, placement, until_recorded)
                ended = await take_branch(plan, store, client)
                if before:  # a terminated run can leave calls running and worktrees unsaved
                    await leased_calls.revoke(await store.read(calls.unfinished, before.plan.key))
                    plan = await with_inheritance(plan, before.plan.key, store, worker.paths)
                    await _keep_inherited_work(plan, worker)
                await record(plan, before, ended)
            except Exception as error:
                if start.schedule is None or isinstance(error, Elsewhere):
                    raise
                await record(_refusing_plan(start, start.schedule, cause_of_refusal(error), policy.limits), None)
        row = await store.read(runs.by_key, start.run_key)
    plan = (await worker.run_context(start.run_key)).plan
    records = await store.read(earlier.load, row.resumed_from) if row and row.resumed_from else ()
    if records and PlanFlag.STORED_JOURNAL in plan.flags:
        return Prepared(plan, earlier_blob=await store.write(blobs.put, encode(records).encode(), plan.key))
    return Prepared(plan, records)


async def _keep_inherited_work(plan: Plan, worker: WorkerContext) -> None:
    """Keeps what a resume has restored from a bundle, or found left on this disk."""
    if plan.keeps_work and (epoch := Clone(Path(plan.options.workspace)).epoch()):
        worktrees = Worktrees(RunWorkspace(plan, worker.paths), worker.store)
        await Keeper(worktrees).keep(epoch, [CHECKOUT, *worktrees.on_disk(), *await in_thread(worktrees.archived)])


async def _location(client: Client, policy: WorkerPolicy, run_id: str) -> RunLocation:
    found = queue = None
    with suppress(RPCError):  # a server that is restarting must not get the run refused
        found = await namespace_id(client)
        if policy.local_home is None and (described := await describe_workflow(client, run_id)):
            queue = described.task_queue
    return RunLocation(client.service_client.config.target_host, client.namespace, found, policy.local_home, queue)


def cause_of_refusal(error: Exception) -> str:
    return (
        str(error) if isinstance(error, Refused) else f"The run could not be prepared: {type(error).__name__}: {error}"
    )


def _link(ui_url: str | None, namespace: str, run_id: str) -> str | None:
    return ui_url and f"{ui_url.rstrip('/')}/namespaces/{quote(namespace)}/workflows/{quote(run_id, safe='')}"


async def _plan(
    start: Start,
    client: Client,
    policy: WorkerPolicy,
    worker: WorkerContext,
    placement: Placement,
    held: AsyncExitStack,
) -> tuple[Plan, Predecessor | None]:
    """Returns the plan, and the run that it resumes."""
    namespace = client.namespace
    if (pool := placement.pool) and (
        queue := await worker.store.read(better_home, start, placement.queue, pool, namespace, worker.home)
    ):
        raise Elsewhere(queue)
    request, shell = await _allowed(start, client, policy, worker)
    options = request.options
    before = await worker.store.read(predecessor_of, options, namespace) if options.resume is not None else None
    if before and options.project_settings is None:
        options = replace(options, project_settings=before.plan.options.project_settings or "none")
        request = replace(request, options=options)
    if options.repo:
        clone = Clone(worker.home.checkouts / (before.plan.chain if before else start.run_key))
        await held.enter_async_context(clone.lock())
        held.push_async_callback(_archive_if_unused, clone, worker)
        await _check_out(
            start.run_key, clone, options, in_home(before.plan, worker.home) if before else None, worker, placement
        )
        request = replace(request, options=replace(options, workspace=str(clone.path)))
    config = worker.reload_config()
    if options.provider and PROVIDERS[options.provider].family != CLAUDE and options.model in (None, "inherit"):
        model = (await models_of(options.provider))[0].id
        request = replace(request, options=replace(request.options, model=model))
    plan = await in_thread(plan_on_machine, start.run_id, start.run_key, request, worker.home, config, shell)
    if start.request.get("max_cost") is None:
        plan = with_default_ceiling(plan, config.max_cost)
    if not options.stub:
        plan = await _with_requirements_met(replace(plan, schedule=start.schedule), worker)
    plan = replace(plan, keeps_work=options.repo is not None)
    return (before.continued_by(plan) if before else plan), before


async def _check_out(
    run_key: str, clone: Clone, options: Options, before: Plan | None, worker: WorkerContext, placement: Placement
) -> None:
    if before and before.keeps_work:
        await placement.take_for_resume(before)
        return
    if before and (bundle := await worker.store.read(absent_bundle, before, worker.home)):
        raise Refused(
            f"The work of {before.run_id} is in {bundle}, which this worker lacks. Copy it to {clone.bundle}."
        )
    ref = before.checkout.base_commit if before and before.checkout else options.ref
    launch = FilterSandbox(before, worker.paths).in_checkout if before else None
    await in_thread(clone.make, options.repo or "", ref, launch)
    await placement.note_new(clone.path.name, run_key)


async def _with_requirements_met(plan: Plan, worker: WorkerContext) -> Plan:
    """Returns the plan with its MCP tools.

    Raises Refused, before anything is paid for, if its agents lack something.
    """
    if needs_anthropic_key(plan.script, plan.options):
        worker.check_credentials()
    for name in providers_of(plan.script, plan.options):
        if fault := installation_fault(name):
            raise Refused(fault)
    context = await worker.call_context(plan)
    if may_use_trees(plan):
        plan = await in_thread(_with_trial_tree, plan, worker, context)
    if not plan.options.mcp_config:
        return plan
    servers = worker.servers_for(plan)
    settings = servers.settings()
    ignored = [
        f"These settings of the MCP server {name} have no effect here: {', '.join(server.ignored)}."
        for name, server in settings.items()
        if server.ignored
    ]
    tools = await servers.discover()
    return replace(plan, mcp_tools=tools, mcp_digest=digest(settings), warnings=(*plan.warnings, *ignored))


def _with_trial_tree(plan: Plan, worker: WorkerContext, context: CallContext) -> Plan:
    """Returns the plan with warnings about any filter or submodule that its worktrees cannot have."""
    workspace = RunWorkspace(plan, worker.paths)
    base = plan.checkout and plan.checkout.base_commit
    if not (base and needs_trial(workspace.repository, base)):
        return plan
    workspace.filter_sandbox.context = context
    return replace(plan, warnings=(*plan.warnings, *sorted(workspace.try_a_tree())))


async def _archive_if_unused(clone: Clone, worker: WorkerContext) -> None:
    for row in await worker.store.read(runs.in_chain, clone.path.name):
        if row.ended_at is None and (await worker.store.read(runs.plan_of, row.key)).refusal is None:
            return
    if not (worker.paths.trees / clone.path.name).exists():  # a terminated run's worktrees borrow its objects
        await in_thread(clone.archive)


async def _turn_away(start: Start, client: Client, worker: WorkerContext) -> NoReturn:
    """Puts a stranger's run back on its queue if a worker for everyone polls that too, and refuses it otherwise."""
    queue = activity.info().task_queue
    if len(start.tried) < _MOST_RETURNS and other_workers(await pollers(client, queue), worker.home):
        await asyncio.sleep(_RETURN_STEP_SECONDS * len(start.tried))  # the other worker may be busy, or just starting
        raise Elsewhere(queue)
    raise Refused(
        f"The worker of {worker.home.full_name} serves only its owner's commands. "
        "Start one that serves everyone: perdure worker"
    )


async def _allowed(
    start: Start, client: Client, policy: WorkerPolicy, worker: WorkerContext
) -> tuple[Request, dict[str, str]]:
    """Returns the request if the policy allows it, with the variables of the shell that sent it or the worker's own."""
    request, store = read_request(start.request), worker.store
    if policy.is_local and not (request.options.repo or os.path.isabs(request.options.workspace)):
        raise Refused('Give "workspace", as an absolute path, or "repo".', code="invalid_option")
    options, shell = with_real_paths(request.options), None
    if start.schedule is not None and start.request.get("unattended") is None:
        options = replace(options, unattended=True)
    if policy.is_local:
        find, name = tickets.shell_for_schedule if start.schedule else tickets.shell_for, start.schedule or start.run_id
        shell = await store.read(find, tickets.holder(client.namespace, name), start.request)
        if shell is None:  # earlier releases recorded no namespace
            shell = await store.read(find, name, start.request)
    if shell is None:
        limits = policy.limits
        if policy.is_local:
            if (services := read_services(worker.home)) and services.is_private:
                await _turn_away(start, client, worker)
            folders, repos = await store.read(tickets.served_folders), await store.read(tickets.served_repositories)
            limits = replace(limits, workspaces=tuple(folders), repos=tuple(repos))
        limits.check_grants(options)
        limits.check_places(options, request.source.file, worker.home.scripts)
        options = replace(options, max_cost=limits.max_cost) if options.max_cost is None else options
    return replace(request, options=options), shell or dict(os.environ)


def _refusing_plan(start: Start, schedule: str, refusal: str, limits: GrantLimits) -> Plan:
    options = Options()
    with suppress(Refused):
        asked = read_request(start.request).options
        options = Options(labels=asked.labels)
        limits.check_grants(only_notifying := replace(options, workspace=asked.workspace, notify=asked.notify))
        options = only_notifying
    script = Script("", "", Meta(schedule, "A scheduled run that could not begin"))
    return Plan(start.run_id, start.run_key, start.run_key, script, options, refusal=refusal)


def _record(
    connection: Connection,
    plan: Plan,
    start: Start,
    before: Predecessor | None,
    location: RunLocation,
    ended: Collection[str],
) -> None:
    check_alone(connection, plan, ended)
    if before:
        before.claim(connection, plan.key)
        inbox.dismiss(connection, before.plan.key)
    runs.create(connection, plan, start.request, before.plan.key if before else None, location)
    tickets.spend(connection, tickets.holder(location.namespace, start.run_id))
