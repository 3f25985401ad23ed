"""Sets up an agent's workspace, preamble and tools, and runs it."""

import asyncio
import secrets
import shutil
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial

import msgspec

from perdure.agent.catalog import unmet_level
from perdure.agent.health import Models
from perdure.agent.hooks.run_hooks import RunHooks
from perdure.agent.loop import Agent, Allowance
from perdure.agent.output import structured_output
from perdure.agent.preamble import Preamble
from perdure.agent.provider import Provider
from perdure.agent.requester import Requester
from perdure.agent.scoped_instructions import with_scoped_instructions
from perdure.agent.setups import Setups
from perdure.agent.threads import thread_up_to
from perdure.agent.time_limit import time_limit
from perdure.agent.tool_executor import ToolExecutor
from perdure.agent.toolbox import is_read_only
from perdure.common.errors import Refused
from perdure.common.values import Json, decode
from perdure.model.calls import AgentTask, Call, CallFailed, CallHeld, Hold
from perdure.model.entries import Opening
from perdure.settings.providers import CLOUDS, installation_fault, spending_limit_fault
from perdure.store import blobs
from perdure.store.record import CallRecord
from perdure.tools.mcp.servers import Servers
from perdure.tools.read_tracker import ReadTracker
from perdure.tools.tool import ToolContext
from perdure.workspace.call_context import CallContext
from perdure.workspace.isolation import open_isolated
from perdure.workspace.sandbox.files import Files
from perdure.workspace.worktrees import Worktrees

_SCHEMA_TRIES, _BB_SCHEMA_TRIES = 5, 3


class AgentRunner:
    """Runs the agents of one run."""

    def __init__(
        self, worktrees: Worktrees, servers: Servers, models: Models, provider: Callable[[str], Awaitable[Provider]]
    ) -> None:
        self._models, self._provider = models, provider
        self._worktrees, self._workspace, self._plan = worktrees, worktrees.workspace, worktrees.workspace.plan
        self.servers, self._setups = servers, Setups(self._plan, worktrees.store, servers.tools())
        options = self._plan.options
        self._has_web = self._plan.has_web_tools and (options.network or options.permissions == "full-access")
        self._hooks = RunHooks(self._workspace)

    async def run(self, call: Call, task: AgentTask, record: CallRecord, context: CallContext) -> Json:
        await self._check(call, task)
        output = None if task.schema is None else structured_output(task.schema)
        read_only = is_read_only(task, self._plan)
        if task.isolated:
            tree = await open_isolated(self._workspace, record)
            shell = await self._workspace.shell(context, tree, read_only=read_only, for_agent=True)
        else:
            shell = await self._worktrees.shell(call.tree, context, read_only=read_only, for_agent=True)
        if read_only and not shell.bounds.confined:  # with no sandbox, the only way to keep it from writing
            task = msgspec.structs.replace(task, disallowed_tools=(*task.disallowed_tools, "Bash"))
        provider = await self._provider(task.provider)
        web = provider.web_tools() if self._has_web else {}
        toolbox = with_scoped_instructions(self._setups.toolbox(task, web), self._plan, record)
        opening, preamble = await self._opening(
            task, record, partial(self._setups.preamble, task, shell.bounds, toolbox, output)
        )
        tool_context = ToolContext(Files(shell.bounds), shell, context.ripgrep, ReadTracker(opening.at))
        thread = await record.store.read(thread_up_to, opening.follows) if opening.follows else []
        folder = self._workspace.conversations_folder / opening.id
        async with aclosing(shell), provider.open(folder) as session, time_limit(task.timeout_seconds, record):
            requester = Requester(self._models, session, record, call, self._plan.options)
            executor = ToolExecutor(toolbox, tool_context, output, record, self._hooks.of(task, opening, shell, record))
            value = await Agent(task, preamble, self._allowance(task), record, requester, executor, thread).run()
        if folder.exists():
            await record.flush()
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
        return value

    async def _check(self, call: Call, task: AgentTask) -> None:
        """Checks what the workflow cannot, because it depends on the worker or may change while a run is open."""
        if fault := installation_fault(task.provider):
            if task.provider in CLOUDS:  # the run was admitted by a worker that has the extra
                raise CallHeld(Hold("credentials", fault, call.controls.version))
            raise CallFailed("unknown_provider", fault)
        if fault := spending_limit_fault(task.provider, self._plan.options.budget, call.controls.max_cost):
            raise CallFailed("invalid_option", fault)
        if task.is_selected and (fault := await unmet_level(task.provider, task.model, task.effort or "")):
            raise CallFailed("invalid_option", fault)
        try:
            if self._plan.mcp_tools:
                self.servers.settings()
        except Refused as refused:
            raise CallHeld(Hold("mcp_config", str(refused), call.controls.version)) from None

    def _allowance(self, task: AgentTask) -> Allowance:
        options, own = self._plan.options, self._plan.agent_types[task.agent_type].max_turns
        tries = _BB_SCHEMA_TRIES if task.is_bb else _SCHEMA_TRIES
        if own is not None and own < options.max_turns:
            return Allowance(own, f"Raise maxTurns in the file of the agent type {task.agent_type!r}.", tries)
        return Allowance(options.max_turns, "Raise it with --max-turns.", tries)

    async def _opening(
        self, task: AgentTask, record: CallRecord, compose: Callable[[], Awaitable[tuple[Preamble, str, int]]]
    ) -> tuple[Opening, Preamble]:
        """Returns the preamble exactly as it was first sent, because the API ties a model's thinking to it."""
        if opening := record.latest(Opening):
            return opening, decode(await record.store.read(blobs.get, opening.preamble), Preamble)
        preamble, digest, size = await compose()
        record.add(opening := Opening(secrets.token_hex(8), task.prompt, task.model, digest, size, task.follows))
        return opening, preamble
