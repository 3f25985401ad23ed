"""Calls Claude on Google Cloud's Vertex AI."""

import anthropic

from perdure.agent.providers.anthropic.messages_api import SdkClient
from perdure.agent.providers.clouds.login import Login
from perdure.agent.providers.clouds.provider import CloudProvider, required

_HOSTS = {
    "global": "aiplatform.googleapis.com",
    "us": "aiplatform.us.rep.googleapis.com",
    "eu": "aiplatform.eu.rep.googleapis.com",
}


class VertexProvider(CloudProvider):
    name = "vertex"
    web_tool_names = ("WebSearch",)
    remedy = (
        "Run `gcloud auth application-default login`, or export GOOGLE_APPLICATION_CREDENTIALS or "
        "CLOUDSDK_AUTH_ACCESS_TOKEN, for an account that may use Vertex AI."
    )

    @property
    def is_regional(self) -> bool:
        return self.variables.get("CLOUD_ML_REGION") != "global"

    async def _signed_in(self) -> tuple[SdkClient, Login]:
        region = required(self.variables.get("CLOUD_ML_REGION"), "Vertex AI region", "CLOUD_ML_REGION")
        login = await self._log_in()
        host = _HOSTS.get(region, f"{region}-aiplatform.googleapis.com")
        client = anthropic.AsyncAnthropicVertex(
            region=region,
            project_id=required(login.project, "Google Cloud project", "ANTHROPIC_VERTEX_PROJECT_ID"),
            access_token=login.token or "",
            base_url=self._base_url or f"https://{host}/v1",
            **self.connections.client_options(),
        )
        return client, login
