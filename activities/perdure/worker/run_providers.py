"""Gives one run's agents their providers, each with the credentials that are meant for that run."""

import asyncio
from collections.abc import Callable

from perdure.agent.provider import Provider
from perdure.agent.providers import make_provider
from perdure.agent.providers.anthropic.provider import AnthropicProvider
from perdure.agent.providers.clouds.provider import CloudProvider
from perdure.local.caller_variables import CallerVariables
from perdure.model.plan import Plan
from perdure.model.providers import DEFAULT_PROVIDER
from perdure.settings.providers import CLOUDS


class RunProviders:
    def __init__(
        self, plan: Plan, variables: CallerVariables, direct: AnthropicProvider, key_command: Callable[[], str | None]
    ) -> None:
        self._plan, self._variables, self._direct, self._key_command = plan, variables, direct, key_command
        self._clouds: dict[str, CloudProvider] = {}
        self._making = asyncio.Lock()

    async def named(self, name: str) -> Provider:
        """Returns a provider. A new one is made in a thread, because its imports are slow."""
        if name == DEFAULT_PROVIDER:
            return self._direct
        if name in CLOUDS:
            return await self._cloud(name)
        environment = self._variables.for_providers(self._plan)
        return await asyncio.to_thread(make_provider, name, self._key_command(), environment)

    async def _cloud(self, name: str) -> CloudProvider:
        """The run's agents share a login until `unpause` brings other variables. All runs share the connections."""
        async with self._making:
            variables = self._variables.for_cloud(self._plan, name)
            if name not in self._clouds or self._clouds[name].variables != variables:
                cloud = await asyncio.to_thread(make_provider, name, None, variables)
                assert isinstance(cloud, CloudProvider)
                cloud.connections, self._clouds[name] = self._direct.connections, cloud
            return self._clouds[name]
