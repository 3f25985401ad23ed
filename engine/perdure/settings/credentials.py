"""Finds the providers' credentials in the environment. They stay in memory, and are never recorded."""

import os
from collections.abc import Mapping
from pathlib import Path

from perdure.settings.providers import CLOUD_PREFIXES, CLOUDS, PROGRAM_PREFIXES

NO_KEY = (
    "There is no key for the model. Export ANTHROPIC_API_KEY, or set api_key_command in config.toml. "
    "To try a script without one, add --stub."
)
_PREFIX = "ANTHROPIC_"
_SOURCES = ("API_KEY", "AUTH_TOKEN", "PROFILE", "FEDERATION_RULE_ID", "CONFIG_DIR")


def anthropic_variables(environment: Mapping[str, str]) -> dict[str, str]:
    named = {name: value for name, value in environment.items() if name.startswith(_PREFIX) and value}
    return {name: value for name, value in named.items() if not name.startswith(CLOUD_PREFIXES)}


def cloud_variables(environment: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Returns the variables of each cloud that has any. Paths are made absolute, for a process in another folder."""
    clouds = {
        cloud: {
            name: os.path.abspath(os.path.expanduser(value)) if name in info.login_folder_variables else value
            for name, value in environment.items()
            if name.startswith(info.variable_prefixes) and value
        }
        for cloud, info in CLOUDS.items()
    }
    return {cloud: variables for cloud, variables in clouds.items() if variables}


def has_credentials(environment: Mapping[str, str]) -> bool:
    """Whether the Anthropic SDK would find credentials. This avoids importing the SDK, which is slow."""
    profiles = Path.home() / ".config" / "anthropic" / "configs"
    return any(environment.get(_PREFIX + name) for name in _SOURCES) or any(profiles.glob("*.json"))


def adopt(variables: Mapping[str, str]) -> None:
    """Replaces this process's Anthropic variables with `variables`.

    If they hold no credentials, only the old credentials are removed, so that the key from api_key_command is still
    sent to the same endpoint.
    """
    for name in anthropic_variables(os.environ):
        if has_credentials(variables) or name.removeprefix(_PREFIX) in _SOURCES:
            del os.environ[name]
    os.environ.update(variables)


def other_provider_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables with which Codex and Claude Code sign in."""
    prefixes = _prefixes_for(environment)
    return {name: value for name, value in environment.items() if name.startswith(prefixes)}


def with_credentials_of(caller: Mapping[str, str], others: Mapping[str, str]) -> dict[str, str]:
    """Returns `others`, with all of its provider variables replaced by the caller's if the caller has any.

    The two sets are never mixed, so that no key is sent to an endpoint that it is not meant for.
    """
    theirs, prefixes = other_provider_variables(caller), _prefixes_for(caller)
    return {name: value for name, value in others.items() if not (theirs and name.startswith(prefixes))} | theirs


def _prefixes_for(environment: Mapping[str, str]) -> tuple[str, ...]:
    """Returns the prefixes of the provider variables.

    With an OAuth token they include Anthropic's, since Claude Code would prefer anyone's API key to the caller's token.
    """
    return (*PROGRAM_PREFIXES, _PREFIX) if environment.get("CLAUDE_CODE_OAUTH_TOKEN") else PROGRAM_PREFIXES
