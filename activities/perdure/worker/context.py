"""The state that a worker's activities share. The expensive parts are created when first needed."""

import asyncio
import os
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import structlog

from perdure.agent.health import Models
from perdure.agent.providers.anthropic.provider import AnthropicProvider
from perdure.agent.runner import AgentRunner
from perdure.common.errors import Refused
from perdure.local.caller_variables import CallerVariables
from perdure.local.state import read_services
from perdure.model.plan import Plan
from perdure.settings.config import NOTIFY_SECRET, Config, load_config
from perdure.settings.credentials import NO_KEY, adopt, has_credentials
from perdure.settings.home import Home
from perdure.settings.programs import RIPGREP
from perdure.store import runs
from perdure.store.database import Store
from perdure.tools.mcp.servers import Servers
from perdure.worker.run_providers import RunProviders
from perdure.worker.run_slots import RunSlot
from perdure.workspace.call_context import CallContext
from perdure.workspace.keeper import Keeper
from perdure.workspace.merges import MergeQueue
from perdure.workspace.run_workspace import RunWorkspace, in_home
from perdure.workspace.sandbox.launcher import Sandbox
from perdure.workspace.sandbox.probe import working_sandbox
from perdure.workspace.trusted import TrustedCommands
from perdure.workspace.worktrees import Worktrees

_CACHED_RUNS = 200

log = structlog.get_logger()


@dataclass(frozen=True)
class RunContext:
    """The state that the calls of one run share on this worker. It is dropped when the run ends."""

    plan: Plan
    slot: RunSlot
    worktrees: Worktrees
    agents: AgentRunner
    merges: MergeQueue
    trusted: TrustedCommands
    keeper: Keeper


class WorkerContext:
    """The state that all runs on a worker share, for the life of its process."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.config = load_config(home)
        self.store = Store(
            self.config.store_url(home), on_outage=lambda error: log.warning("store.waiting", cause=str(error))
        )
        self.paths = home.paths(self.store.files)
        self._runs: OrderedDict[str, RunContext] = OrderedDict()
        self.variables = CallerVariables()
        self.own_ports = self.store.ports
        """The ports of the store and of Temporal."""
        self._provider = AnthropicProvider(self.config.api_key_command)
        self.models = Models(self.config)
        self._sandbox: Sandbox | None = None
        self._sandbox_failed = False
        self._ripgrep: Path | None = None
        self._setting_up = asyncio.Lock()

    def reload_config(self) -> Config:
        """Rereads the configuration. Each new run does this, so that a changed price or alias needs no restart."""
        if (config := load_config(self.home)) != self.config:
            self.config = config
            self._forget_account()
        return config

    def take_credentials(self, variables: Mapping[str, str]) -> None:
        """Switches to new credentials, including for the calls that are running."""
        adopt(variables)
        with suppress(Refused):  # the client has reported it
            self.reload_config()
        self._forget_account()

    def _forget_account(self) -> None:
        """Drops the cached credentials and what was learnt about the models, which may not apply to the next account."""
        self._provider.forget_credentials(self.config.api_key_command)
        self.models.reset(self.config)

    async def disconnect(self) -> None:
        """Disconnects from the model and the MCP servers. They are connected again when needed."""
        await asyncio.gather(
            self._provider.disconnect(), *(each.agents.servers.close() for each in self._runs.values())
        )

    def note_temporal(self, address: str) -> None:
        """Adds the ports of the Temporal that a worker connects to, with its UI, HTTP API and codec endpoint if it is the local one."""
        services, port = read_services(self.home), address.rpartition(":")[2]
        local = astuple(services.ports) if services and services.ports else ()
        if services and services.codec_url:
            local += (urlsplit(services.codec_url).port,)
        self.own_ports = (*self.own_ports, *local, *([int(port)] if port.isdigit() else []))

    def servers_for(self, plan: Plan) -> Servers:
        return Servers(plan, partial(self.variables.all_for, plan))

    def notify_secret(self, plan: Plan) -> str | None:
        return self.variables.given_to(plan).get(NOTIFY_SECRET) or self.config.notify_secret

    def check_credentials(self) -> None:
        if not (has_credentials(os.environ) or self.config.api_key_command):
            raise Refused(NO_KEY, code="no_credentials")

    async def run_context(self, run_key: str) -> RunContext:
        if run_key not in self._runs:
            plan = in_home(await self.store.read(runs.plan_of, run_key), self.home)
            worktrees, slot = Worktrees(RunWorkspace(plan, self.paths), self.store), RunSlot(self.store, run_key)
            providers = RunProviders(plan, self.variables, self._provider, lambda: self.config.api_key_command)
            agents = AgentRunner(worktrees, self.servers_for(plan), self.models, providers.named)
            merges, trusted = MergeQueue(worktrees), TrustedCommands(worktrees.workspace)
            self._runs.setdefault(
                run_key, RunContext(plan, slot, worktrees, agents, merges, trusted, Keeper(worktrees))
            )
            if len(self._runs) > _CACHED_RUNS:
                self._runs.popitem(last=False)
        return self._runs[run_key]

    async def forget(self, run_key: str) -> None:
        if run := self._runs.pop(run_key, None):
            await run.agents.servers.close()

    async def call_context(self, plan: Plan) -> CallContext:
        """Returns the sandbox, programs and variables for a call. Raises Refused if a required sandbox is missing."""
        async with self._setting_up:
            self._ripgrep = self._ripgrep or await RIPGREP.ensure()
            needs_sandbox = plan.options.permissions != "full-access"
            if self._sandbox is None and (needs_sandbox or not self._sandbox_failed):
                try:
                    self._sandbox = await working_sandbox(self.home.path)
                except Refused:
                    self._sandbox_failed = True
                    if needs_sandbox:
                        raise
            return CallContext(
                self._sandbox,
                self._ripgrep,
                self.variables.named(plan, plan.options.env),
                self.variables.logins(plan),
                self.own_ports,
                self.variables.named(plan, plan.options.trusted_env),
            )
