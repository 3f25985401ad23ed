"""What a plan records about providers, and the checks of a script's selection against that record."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from perdure.common.text import suggestion

DEFAULT_PROVIDER = "anthropic"
CLAUDE = "claude"
INCOMPLETE_SELECTION = "Give provider, model and reasoningLevel together, or only model."


@dataclass(frozen=True)
class RecordedProvider:
    family: str
    """The provider's family. Providers of one family serve the same models."""
    levels: tuple[str, ...]
    """Every reasoning level that at least one of the provider's models supports."""


def unrecorded_providers() -> dict[str, RecordedProvider]:
    """Returns the providers for a plan that was made before plans listed them. The result must never change."""
    levels = ("low", "medium", "high", "xhigh", "max")
    return {
        "anthropic": RecordedProvider(CLAUDE, levels),
        "claude-code": RecordedProvider(CLAUDE, levels),
        "codex": RecordedProvider("openai", ("none", "minimal", *levels)),
    }


def model_id(name: str, aliases: Mapping[str, str]) -> str:
    name = name.removesuffix("[1m]")  # Claude Code's way to ask for a long context, which these models have anyway
    return aliases.get(name) or aliases.get(name.lower(), name)


def provider_fault(name: str, known: Collection[str]) -> str | None:
    return None if name in known else f"There is no provider {name!r}. {suggestion(name, known)}"


def level_fault(level: str, levels: tuple[str, ...], whose: str) -> str | None:
    return None if level in levels else f"{whose} has no reasoningLevel {level!r}. Give one of {', '.join(levels)}."
