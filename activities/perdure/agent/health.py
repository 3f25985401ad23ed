"""What all the agents on a worker know of one model: whether it answers, what it takes, and what it has cached."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from perdure.agent.limiter import Limiter
from perdure.agent.limits import TokenLimits
from perdure.agent.models import traits_of
from perdure.agent.prices import Prices
from perdure.agent.provider import ProviderError
from perdure.agent.warm_prefixes import WarmPrefixes
from perdure.settings.config import Config, Limits


class Probes:
    """Shares one probe among the requests that fail together."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._began = self._ended = -math.inf
        self._error: ProviderError | None = None

    async def verdict(
        self, probe: Callable[[], Awaitable[ProviderError | None]], sent_at: float, failed_at: float
    ) -> ProviderError | None:
        """Returns the error of a probe, or None if it passed, as evidence about a request that failed.

        A pass counts against the request, so it must come from a probe that was sent after the failure.
        """
        async with self._lock:
            if not (self._ended >= sent_at if self._error else self._began >= failed_at):
                began = time.monotonic()
                self._error = await probe()
                self._began, self._ended = began, time.monotonic()
            return self._error


@dataclass
class ModelHealth:
    limits: TokenLimits
    limiter: Limiter = field(default_factory=Limiter)
    probes: Probes = field(default_factory=Probes)
    prefixes: WarmPrefixes = field(default_factory=WarmPrefixes)


class Models:
    """The prices and the health of every model."""

    def __init__(self, config: Config) -> None:
        self.reset(config)

    def reset(self, config: Config) -> None:
        """Forgets all that was learnt, which may not hold for another account or configuration."""
        self.prices, self._limits = Prices(config.prices), config.limits
        self._health: dict[tuple[str, str], ModelHealth] = {}

    def health(self, provider: str, model: str) -> ModelHealth:
        if (provider, model) not in self._health:
            traits, own = traits_of(model), self._limits.get(model, Limits())
            limits = TokenLimits(own.context or traits.context_tokens, own.output or traits.max_tokens)
            self._health[provider, model] = ModelHealth(limits)
        return self._health[provider, model]
