"""A run's first step, whoever started it: checks the request, makes the plan, and records both."""

import asyncio
import os
from dataclasses import dataclass, replace
from urllib.parse import quote

from temporalio.client import Client

from perdure.common.errors import Refused
from perdure.local.search_attributes import is_searchable
from perdure.run.options import Options, read_request
from perdure.run.plan import Plan
from perdure.store import calls, earlier, runs, tickets
from perdure.store.connection import Connection
from perdure.store.runs import RunRow
from perdure.temporal.payloads import Prepared, Start
from perdure.worker.ceiling import Ceiling
from perdure.worker.keeper import Keeper
from perdure.worker.planning import claim_branch, make_plan, with_real_paths
from perdure.worker.resources import Resources


@dataclass(frozen=True)
class Terms:
    """How a worker treats the runs that come to it."""

    ceiling: Ceiling
    is_local: bool = False
    """The local worker also honours its owner's tickets, and serves only the folders that the owner has used."""
    ui_url: str | None = None


async def admit(start: Start, client: Client, terms: Terms, resources: Resources, keeper: Keeper) -> Prepared:
    """Raises Refused. An attempt that follows a lost one finds the plan recorded."""
    store = resources.store
    if (row := await store.read(runs.by_key, start.run_key)) is None:
        plan, resumed = await _plan(start, terms, resources)
        ui_url = terms.ui_url or resources.config.ui_url
        link = (
            ui_url
            and f"{ui_url.rstrip('/')}/namespaces/{quote(client.namespace)}/workflows/{quote(start.run_id, safe='')}"
        )
        resumed_key = resumed.key if resumed else None
        if resumed_key:  # a terminated run can leave calls running, and trees unsaved
            await keeper.revoke(await store.read(calls.unfinished, resumed_key))
        plan = replace(
            plan, ui_url=link, is_searchable=await is_searchable(client), cost_ceiling=terms.ceiling.max_cost
        )
        await store.write(_record, plan, start, resumed_key)
    else:
        resumed_key = row.resumed_from
    workshop = await resources.workshop(start.run_key)
    return Prepared(workshop.plan, await store.read(earlier.load, resumed_key) if resumed_key else ())


async def _plan(start: Start, terms: Terms, resources: Resources) -> tuple[Plan, RunRow | None]:
    request = read_request(start.request)
    if terms.is_local and not os.path.isabs(request.options.workspace):
        raise Refused('Give "workspace", as an absolute path.')
    options = with_real_paths(request.options)
    shell = await resources.store.read(tickets.shell_for, start.run_id, start.request) if terms.is_local else None
    if shell is None:
        options = await _within_ceiling(options, request.source.file, terms, resources)
    request = replace(request, options=options)
    plan = await asyncio.to_thread(
        make_plan, start.run_id, start.run_key, request, resources.home, resources.reload_config(), shell or os.environ
    )
    if not options.stub:
        resources.check_credentials()
        await resources.equipment(plan)
    if options.resume is None:
        await asyncio.to_thread(claim_branch, plan)
        return plan, None
    resumed = await resources.store.read(runs.find, options.resume)
    before = await resources.store.read(runs.plan_of, resumed.key)
    if options.branch not in (None, before.options.branch):
        raise Refused(f"{resumed.run_id} merged into {before.options.branch}, and so must a run that resumes it.")
    if open_runs := [row.run_id for row in await resources.store.read(runs.in_chain, before.chain) if not row.ended_at]:
        raise Refused(
            f"{open_runs[0]} is still open, and a resume would share its trees. End it: perdure stop {open_runs[0]}"
        )
    return _following(plan, resumed, before), resumed


async def _within_ceiling(options: Options, file: str | None, terms: Terms, resources: Resources) -> Options:
    ceiling = terms.ceiling
    if terms.is_local:
        ceiling = replace(ceiling, workspaces=tuple(await resources.store.read(tickets.served_folders)))
    ceiling.check(options, file)
    return replace(options, max_cost=ceiling.max_cost) if options.max_cost is None else options


def _following(plan: Plan, resumed: RunRow, before: Plan) -> Plan:
    if before.options.workspace != plan.options.workspace:
        raise Refused(f"{resumed.run_id} worked in {before.options.workspace}, and so must a run that resumes it.")
    checkout = plan.checkout
    if checkout and before.checkout and before.checkout.base_commit:
        checkout = replace(checkout, base_commit=before.checkout.base_commit)
    return replace(
        plan,
        chain=before.chain,
        checkout=checkout,
        options=replace(plan.options, resume=resumed.run_id, branch=before.options.branch),
    )


def _record(connection: Connection, plan: Plan, start: Start, resumed_key: str | None) -> None:
    runs.create(connection, plan, start.request, resumed_key)
    tickets.spend(connection, start.run_id)
