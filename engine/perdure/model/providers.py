"""The providers that a script can select, and which selections each can honour."""

from collections.abc import Mapping
from dataclasses import dataclass

from perdure.common.text import suggestion

DEFAULT_PROVIDER = "anthropic"
_CLAUDE_LEVELS = ("low", "medium", "high", "xhigh", "max")


@dataclass(frozen=True)
class ProviderFacts:
    description: str
    levels: tuple[str, ...]
    """Every reasoning level that some model of its has."""
    module: str | None = None
    """The package of its extra. Such a provider is a program, which sizes its own requests and compacts itself."""

    @property
    def is_program(self) -> bool:
        return self.module is not None


PROVIDERS = {
    "anthropic": ProviderFacts("The Messages API, at Anthropic or any compatible base URL", _CLAUDE_LEVELS),
    "claude-code": ProviderFacts("Claude Code, through claude-agent-sdk", _CLAUDE_LEVELS, "claude_agent_sdk"),
    "codex": ProviderFacts("Codex, through openai-codex", ("none", "minimal", *_CLAUDE_LEVELS), "openai_codex"),
}
INCOMPLETE_SELECTION = "Give provider, model and reasoningLevel together, or only model."


def model_id(name: str, aliases: Mapping[str, str]) -> str:
    name = name.removesuffix("[1m]")  # Claude Code's way to ask for a long context, which these models have anyway
    return aliases.get(name) or aliases.get(name.lower(), name)


def provider_fault(name: str) -> str | None:
    return None if name in PROVIDERS else f"There is no provider {name!r}. {suggestion(name, PROVIDERS)}"


def level_fault(level: str, levels: tuple[str, ...], whose: str) -> str | None:
    return None if level in levels else f"{whose} has no reasoningLevel {level!r}. Give one of {', '.join(levels)}."


def ceiling_fault(name: str, budget: int | None, max_cost: float | None) -> str | None:
    if not (name in PROVIDERS and PROVIDERS[name].is_program) or (budget is None and max_cost is None):
        return None
    flag = "--budget" if budget is not None else "--max-cost"
    return f"The provider {name} sizes its own requests, so it cannot keep to {flag}. Use anthropic, or start a new run without it."
