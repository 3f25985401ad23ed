"""The providers, one to a file. Each is imported when it is first used, since their SDKs are slow to load."""

from collections.abc import Mapping
from importlib.util import find_spec

from perdure.agent.provider import Provider
from perdure.model.providers import PROVIDERS


def installation_fault(name: str) -> str | None:
    if (module := PROVIDERS[name].module) is None or find_spec(module):
        return None
    return f"The provider {name} is not installed. Install perdure with its extra: pip install '.[{name}]'"


def make_provider(name: str, api_key_command: str | None, environment: Mapping[str, str]) -> Provider:
    match name:
        case "claude-code":
            from perdure.agent.providers.claude_code.provider import ClaudeCodeProvider

            return ClaudeCodeProvider(api_key_command, environment)
        case "codex":
            from perdure.agent.providers.codex.provider import CodexProvider

            return CodexProvider(environment)
    from perdure.agent.providers.anthropic.provider import AnthropicProvider

    return AnthropicProvider(api_key_command)
