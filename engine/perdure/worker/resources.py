"""What a worker's activities share. The costly parts are made when first needed."""

import asyncio
import os
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import structlog

from perdure.agent.credentials import NO_KEY, adopt, has_credentials
from perdure.agent.prices import Prices
from perdure.agent.provider import Provider
from perdure.agent.providers import make_provider
from perdure.agent.providers.messages_api import AnthropicProvider
from perdure.agent.requester import Models
from perdure.agent.runner import AgentRunner, Equipment
from perdure.common.errors import Refused
from perdure.local.config import NOTIFY_SECRET, Config, load_config
from perdure.local.home import Home
from perdure.local.programs import RIPGREP, working_sandbox
from perdure.run.plan import Plan
from perdure.run.providers import DEFAULT_PROVIDER
from perdure.store import runs
from perdure.store.database import Store
from perdure.tools.mcp.servers import Servers
from perdure.worker.active_runs import RunSlot
from perdure.worker.handovers import Handovers
from perdure.workspace.grove import Grove
from perdure.workspace.merges import MergeQueue
from perdure.workspace.places import Gear, Places
from perdure.workspace.policy import Site
from perdure.workspace.sandbox import Sandbox

_CACHED_RUNS = 200

log = structlog.get_logger()


class Workshop:
    """What the calls of one run share on this worker."""

    def __init__(self, plan: Plan, site: Site, store: Store, servers: Servers) -> None:
        self.plan = plan
        self.slot = RunSlot(store, plan.key)
        self.grove = Grove(Places(plan, site))
        self.agents = AgentRunner(self.grove, servers)
        self.merges = MergeQueue(self.grove)


class Resources:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.config = load_config(home)
        self.store = Store(
            self.config.store_url(home), on_outage=lambda error: log.warning("store.waiting", cause=str(error))
        )
        self.site = home.site(self.store.files)
        self._workshops: OrderedDict[str, Workshop] = OrderedDict()
        self.handovers = Handovers()
        self._provider = AnthropicProvider(self.config.api_key_command)
        self._models: Models | None = None
        self._sandbox: Sandbox | None = None
        self._sandbox_failed = False
        self._ripgrep: Path | None = None
        self._setting_up = asyncio.Lock()

    def reload_config(self) -> Config:
        """For each new run, so that a changed price or alias needs no restart."""
        if (config := load_config(self.home)) != self.config:
            self.config, self._models = config, None
        return config

    def take_credentials(self, variables: Mapping[str, str]) -> None:
        """Running calls change over too. What was learnt about outages may not hold for the new account."""
        adopt(variables)
        with suppress(Refused):  # the client has reported it
            self.reload_config()
        self._provider.forget_credentials(self.config.api_key_command)
        if self._models:
            self._models.limiters.clear()

    async def disconnect(self) -> None:
        """From the model and the MCP servers. It connects again if it has to."""
        await asyncio.gather(
            self._provider.disconnect(), *(each.agents.servers.close() for each in self._workshops.values())
        )

    def servers_for(self, plan: Plan) -> Servers:
        return Servers(plan, partial(self.handovers.variables, plan))

    def notify_secret(self, plan: Plan) -> str | None:
        return self.handovers.given_to(plan).get(NOTIFY_SECRET) or self.config.notify_secret

    def check_credentials(self) -> None:
        if not (has_credentials(os.environ) or self.config.api_key_command):
            raise Refused(NO_KEY)

    async def workshop(self, run_key: str) -> Workshop:
        if run_key not in self._workshops:
            plan = await self.store.read(runs.plan_of, run_key)
            self._workshops.setdefault(run_key, Workshop(plan, self.site, self.store, self.servers_for(plan)))
            if len(self._workshops) > _CACHED_RUNS:
                self._workshops.popitem(last=False)
        return self._workshops[run_key]

    async def forget(self, run_key: str) -> None:
        if workshop := self._workshops.pop(run_key, None):
            await workshop.agents.servers.close()

    async def _provider_for(self, plan: Plan, name: str) -> Provider:
        if name == DEFAULT_PROVIDER:
            return self._provider
        environment = self.handovers.for_programs(plan)
        return await asyncio.to_thread(make_provider, name, self.config.api_key_command, environment)  # it imports

    async def equipment(self, plan: Plan) -> Equipment:
        """Raises Refused if the run needs a sandbox and there is none."""
        async with self._setting_up:
            self._ripgrep = self._ripgrep or await RIPGREP.ensure()
            needs_sandbox = plan.options.permissions != "full-access"
            if self._sandbox is None and (needs_sandbox or not self._sandbox_failed):
                try:
                    self._sandbox = await working_sandbox()
                except Refused:
                    self._sandbox_failed = True
                    if needs_sandbox:
                        raise
            if self._models is None:
                self._provider.forget_credentials(self.config.api_key_command)
                self._models = Models(Prices(self.config.prices))
            return Equipment(
                self._models,
                Gear(self._sandbox, self.handovers.for_agents(plan), self.handovers.logins(plan)),
                self._ripgrep,
                partial(self._provider_for, plan),
            )
