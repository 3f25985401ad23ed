"""The providers, one to a folder, and what they share."""

from collections.abc import Mapping
from pkgutil import resolve_name

from perdure.agent.provider import Provider
from perdure.settings.providers import PROVIDERS


def make_provider(name: str, api_key_command: str | None, environment: Mapping[str, str]) -> Provider:
    provider: Provider = resolve_name(PROVIDERS[name].implementation)(api_key_command, environment)
    return provider
