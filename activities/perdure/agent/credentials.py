"""Where the provider's key comes from. It stays in memory, and is never recorded."""

import os
from collections.abc import Mapping
from pathlib import Path

from perdure.agent.provider import ProviderError
from perdure.workspace.process import run_process

NO_KEY = (
    "There is no key for the model. Export ANTHROPIC_API_KEY, or set api_key_command in config.toml. "
    "To try a script without one, add --stub."
)
PROGRAM_PREFIXES = ("OPENAI_", "CODEX_", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CONFIG_DIR")
"""What signs Codex and Claude Code in, beside the variables of the Anthropic SDK."""
_PREFIX = "ANTHROPIC_"
_SOURCES = ("API_KEY", "AUTH_TOKEN", "PROFILE", "FEDERATION_RULE_ID", "CONFIG_DIR")
_COMMAND_SECONDS = 60


def provider_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name.startswith(_PREFIX) and value}


def has_credentials(environment: Mapping[str, str]) -> bool:
    """Whether the Anthropic SDK would find any, without the time that importing it takes."""
    profiles = Path.home() / ".config" / "anthropic" / "configs"
    return any(environment.get(_PREFIX + name) for name in _SOURCES) or any(profiles.glob("*.json"))


def adopt(variables: Mapping[str, str]) -> None:
    """Makes these the process's provider variables. With no key among them, api_key_command's goes where it did."""
    for name in provider_variables(os.environ):
        if has_credentials(variables) or name.removeprefix(_PREFIX) in _SOURCES:
            del os.environ[name]
    os.environ.update(variables)


def with_program_credentials(given: Mapping[str, str]) -> dict[str, str]:
    """The worker's variables. A caller's replace all of its own, so that no key goes to the other's endpoint."""
    theirs = {name: value for name, value in given.items() if name.startswith(PROGRAM_PREFIXES)}
    return {
        name: value for name, value in os.environ.items() if not (theirs and name.startswith(PROGRAM_PREFIXES))
    } | theirs


async def key_from(command: str) -> str:
    try:
        finished = await run_process(
            ["sh", "-c", command], cwd=Path.home(), env=os.environ, timeout=_COMMAND_SECONDS, keep=20_000
        )
    except OSError as error:
        raise ProviderError("credentials", f"api_key_command could not be run: {error}.") from None
    key = finished.stdout.strip()
    if finished.exit_code or len(key.split()) != 1:
        # What it printed is left out, since it may hold the key.
        raise ProviderError(
            "credentials", f"api_key_command gave no key (exit code {finished.exit_code}). Run it by hand to see why."
        )
    return key
