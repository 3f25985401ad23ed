"""The table of providers. A new one needs an entry here and the class that the entry names, and nothing else."""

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
    """The variables that name its login folders. Those folders are hidden from agents."""


PROVIDERS = {
    "anthropic": ProviderInfo(
        "The Messages API, at Anthropic or any compatible base URL",
        "perdure.agent.providers.anthropic.provider:AnthropicProvider",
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
PROVIDER_PREFIXES = tuple(prefix for info in PROVIDERS.values() for prefix in info.variable_prefixes)
KEY_VARIABLES = tuple(name for info in PROVIDERS.values() for name in info.key_variables)
LOGIN_FOLDER_VARIABLES = tuple(name for info in PROVIDERS.values() for name in info.login_folder_variables)


def installation_fault(name: str) -> str | None:
    if name not in PROVIDERS:  # the run was planned by a newer worker
        return f"This worker has no provider {name}. Upgrade perdure on it."
    if (module := PROVIDERS[name].requires) is None or find_spec(module):
        return None
    return f"The provider {name} is not installed. Install perdure with its extra: pip install '.[{name}]'"


def spending_limit_fault(name: str, budget: int | None, max_cost: float | None) -> str | None:
    if not PROVIDERS[name].is_program or (budget is None and max_cost is None):
        return None
    flag = "--budget" if budget is not None else "--max-cost"
    return f"The provider {name} sizes its own requests, so it cannot keep to {flag}. Use anthropic, or start a new run without it."
