"""Calls Claude on Microsoft Foundry."""

import anthropic

from perdure.agent.providers.anthropic.messages_api import SdkClient
from perdure.agent.providers.clouds.login import Login
from perdure.agent.providers.clouds.provider import CloudProvider, required


class FoundryProvider(CloudProvider):
    name = "foundry"
    web_tool_names = ("WebSearch", "WebFetch")
    remedy = "Export ANTHROPIC_FOUNDRY_API_KEY, or run `az login` for an account that may use the Foundry resource."

    async def _signed_in(self) -> tuple[SdkClient, Login]:
        if not (url := self._base_url):
            variable = "ANTHROPIC_FOUNDRY_RESOURCE"
            resource = required(self.variables.get(variable), "Foundry resource", variable)
            url = f"https://{resource}.services.ai.azure.com/anthropic/"
        login = await self._log_in()
        client = anthropic.AsyncAnthropicFoundry(
            api_key=login.key or "",
            azure_ad_token_provider=None if login.key else lambda: login.token or "",
            base_url=url,
            **self.connections.client_options(),
        )
        return client, login
