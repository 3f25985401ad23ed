"""The table of providers. A new one needs an entry here and the class that the entry names, and nothing else."""

from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec

from perdure.model.options import EFFORTS
from perdure.model.providers import CLAUDE


@dataclass(frozen=True)
class ProviderInfo:
    description: str
    implementation: str
    """The `Provider` class, as module:name. It is imported when it is first used, because SDKs are slow to load."""
    family: str = CLAUDE
    """The family of models that it serves. For a family other than Claude, the provider is asked for the list."""
    levels: tuple[str, ...] = EFFORTS
    requires: str | None = None
    """A package that must be installed. It comes with the pip extra that has the provider's name."""
    is_program: bool = False
    """Whether it is a program with its own turn loop, which sizes its requests and compacts its context."""
    base_url_variable: str = "ANTHROPIC_BASE_URL"
    variable_prefixes: tuple[str, ...] = ()
    """The prefixes of the caller's variables that are passed to the provider for the caller's run."""
    key_variables: tuple[str, ...] = ()
    """The variables that hold its keys. They are hidden from agents' commands, even with full access."""
    login_folder_variables: tuple[str, ...] = ()
    """The variables that name its login folders or key files. Those are hidden from agents."""
    is_cloud: bool = False
    """Whether it is a cloud. A cloud's variables are also used for other things, so they are passed on separately."""
    own_ids: str | None = None
    """A pattern that is found in the ids that only the user's account knows, such as ARNs."""


PROVIDERS = {
    "anthropic": ProviderInfo(
        "The Messages API, at Anthropic or any compatible base URL",
        "perdure.agent.providers.anthropic.provider:AnthropicProvider",
    ),
    "bedrock": ProviderInfo(
        "Claude on Amazon Bedrock",
        "perdure.agent.providers.clouds.bedrock:BedrockProvider",
        requires="boto3",
        base_url_variable="ANTHROPIC_BEDROCK_BASE_URL",
        variable_prefixes=("ANTHROPIC_BEDROCK_", "AWS_"),
        key_variables=(
            *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"),
            *("AWS_BEARER_TOKEN_BEDROCK", "AWS_CONTAINER_AUTHORIZATION_TOKEN"),
        ),
        login_folder_variables=(
            *("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "AWS_CREDENTIAL_FILE", "AWS_LOGIN_CACHE_DIRECTORY"),
            *("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
        ),
        is_cloud=True,
        own_ids=r"anthropic\.|^arn:",
    ),
    "vertex": ProviderInfo(
        "Claude on Google Cloud's Vertex AI",
        "perdure.agent.providers.clouds.vertex:VertexProvider",
        requires="google.auth",
        base_url_variable="ANTHROPIC_VERTEX_BASE_URL",
        variable_prefixes=(
            *("ANTHROPIC_VERTEX_", "CLOUD_ML_REGION", "GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_"),
            *("GOOGLE_EXTERNAL_ACCOUNT_", "GCLOUD_PROJECT", "CLOUDSDK_", "GCE_METADATA_", "NO_GCE_CHECK"),
        ),
        key_variables=("GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_AUTH_ACCESS_TOKEN"),
        login_folder_variables=(
            *("GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG"),
            *("CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE", "CLOUDSDK_AUTH_ACCESS_TOKEN_FILE"),
        ),
        is_cloud=True,
        own_ids="@",
    ),
    "foundry": ProviderInfo(
        "Claude on Microsoft Foundry",
        "perdure.agent.providers.clouds.foundry:FoundryProvider",
        requires="azure.identity",
        base_url_variable="ANTHROPIC_FOUNDRY_BASE_URL",
        variable_prefixes=("ANTHROPIC_FOUNDRY_", "AZURE_"),
        key_variables=(
            *("ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_FOUNDRY_AUTH_TOKEN"),
            *("AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE_PASSWORD", "AZURE_PASSWORD"),
        ),
        login_folder_variables=("AZURE_CONFIG_DIR", "AZURE_CLIENT_CERTIFICATE_PATH", "AZURE_FEDERATED_TOKEN_FILE"),
        is_cloud=True,
        own_ids=".",  # a deployment can have any name
    ),
    "claude-code": ProviderInfo(
        "Claude Code, through claude-agent-sdk",
        "perdure.agent.providers.claude_code.provider:ClaudeCodeProvider",
        requires="claude_agent_sdk",
        is_program=True,
        variable_prefixes=("CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CONFIG_DIR"),
        key_variables=("CLAUDE_CODE_OAUTH_TOKEN",),
        login_folder_variables=("CLAUDE_CONFIG_DIR",),
    ),
    "codex": ProviderInfo(
        "Codex, through openai-codex",
        "perdure.agent.providers.codex.provider:CodexProvider",
        family="openai",
        levels=("none", "minimal", *EFFORTS),
        requires="openai_codex",
        is_program=True,
        base_url_variable="OPENAI_BASE_URL",
        variable_prefixes=("OPENAI_", "CODEX_"),
        key_variables=("OPENAI_API_KEY", "CODEX_API_KEY"),
        login_folder_variables=("CODEX_HOME",),
    ),
}
CLOUDS = {name: info for name, info in PROVIDERS.items() if info.is_cloud}
_PROGRAMS = [info for info in PROVIDERS.values() if info.is_program]
CLOUD_PREFIXES = tuple(prefix for info in CLOUDS.values() for prefix in info.variable_prefixes)
PROGRAM_PREFIXES = tuple(prefix for info in _PROGRAMS for prefix in info.variable_prefixes)
PROVIDER_PREFIXES = (*CLOUD_PREFIXES, *PROGRAM_PREFIXES)
KEY_VARIABLES = tuple(name for info in PROVIDERS.values() for name in info.key_variables)
LOGIN_FOLDER_VARIABLES = tuple(name for info in _PROGRAMS for name in info.login_folder_variables)


def installation_fault(name: str) -> str | None:
    if name not in PROVIDERS:  # the run was planned by a newer worker
        return f"This worker has no provider {name}. Upgrade perdure on it."
    with suppress(ModuleNotFoundError):  # raised if the module's parent is missing too
        if (module := PROVIDERS[name].requires) is None or find_spec(module):
            return None
    return f"The provider {name} is not installed. Install perdure with its extra: pip install '.[{name}]'"


def spending_limit_fault(name: str, budget: int | None, max_cost: float | None) -> str | None:
    if not PROVIDERS[name].is_program or (budget is None and max_cost is None):
        return None
    flag = "--budget" if budget is not None else "--max-cost"
    return f"The provider {name} sizes its own requests, so it cannot keep to {flag}. Use anthropic, or start a new run without it."
