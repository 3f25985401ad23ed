"""Token prices: the user's own, else those in genai-prices, else the most expensive in the model's family.

The clouds charge Anthropic's prices at their global endpoints, and a premium elsewhere.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import Any

from perdure.agent.cloud_ids import is_regional_id, plain_id
from perdure.agent.models import traits_of
from perdure.agent.provider import ModelSession
from perdure.model.calls import Usage
from perdure.settings.config import Price

_CACHE_READ_FACTOR, _CACHE_WRITE_FACTOR, _HOUR_CACHE_WRITE_FACTOR = 0.1, 1.25, 2.0
_REGIONAL_FACTOR = 1.1
_KINDS = ("input", "output", "cache_read", "cache_write")


@dataclass(frozen=True)
class Rates:
    """Prices in dollars per token."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    is_estimate: bool = False

    @property
    def hour_cache_write(self) -> float:
        return max(self.cache_write, _HOUR_CACHE_WRITE_FACTOR * self.input)


class Prices:
    def __init__(self, own: Mapping[str, Price], *, is_regional: bool = False) -> None:
        self._own, self._is_regional = own, is_regional

    def at(self, session: ModelSession) -> "Prices":
        """Returns the prices for a session, which has the attribute `is_regional` if its endpoint can be regional."""
        return Prices(self._own, is_regional=getattr(session, "is_regional", False))

    def rates(self, model: str, input_tokens: int) -> Rates:
        """Returns a model's rates for a request of this size, since some models charge more for long requests."""
        if own := self._own.get(model):
            read = own.input * _CACHE_READ_FACTOR if own.cache_read is None else own.cache_read
            write = own.input * _CACHE_WRITE_FACTOR if own.cache_write is None else own.cache_write
            return Rates(own.input / 1e6, own.output / 1e6, read / 1e6, write / 1e6)
        today = date.today()
        tier = max(start for start in _tier_starts(model, today) if start <= input_tokens)
        return _published_rates(model, today, tier, self._is_regional)

    def next_step(self, model: str, input_tokens: int) -> int | None:
        """Returns the size above `input_tokens` at which the model's rates next go up, if there is one."""
        starts = () if model in self._own else _tier_starts(model, date.today())
        return min((start for start in starts if start > input_tokens), default=None)

    def priced(self, model: str, usage: Usage, *, hour_cache_tokens: int = 0) -> Usage:
        rates = self.rates(model, usage.total_tokens - usage.output_tokens)
        cost = (
            usage.cost_usd  # charges per use, such as web searches
            + usage.input_tokens * rates.input
            + usage.output_tokens * rates.output
            + usage.cache_read_tokens * rates.cache_read
            + usage.cache_write_tokens * rates.cache_write
            + hour_cache_tokens * (rates.hour_cache_write - rates.cache_write)
        )
        return replace(usage, cost_usd=round(cost, 9), cost_estimated=usage.cost_estimated or rates.is_estimate)


@lru_cache(maxsize=256)
def _tier_starts(model: str, today: date) -> set[int]:
    rates = [getattr(price, f"{kind}_mtok", None) for price in _published(model, today)[0] for kind in _KINDS]
    return {0, *(tier.start + 1 for rate in rates for tier in getattr(rate, "tiers", ()))}


@lru_cache(maxsize=256)
def _published_rates(model: str, today: date, input_tokens: int, is_regional: bool) -> Rates:
    prices, is_estimate = _published(model, today)
    has_premium = (is_regional or is_regional_id(model)) and traits_of(model).has_regional_premium
    factor = _REGIONAL_FACTOR if has_premium else 1

    def highest(kind: str) -> float:
        listed = (getattr(price, f"{kind}_mtok", None) or price.input_mtok for price in prices)
        return factor * max(_rate(price, input_tokens) for price in listed)

    return Rates(highest("input"), highest("output"), highest("cache_read"), highest("cache_write"), is_estimate)


def _published(model: str, _today: date) -> tuple[list[Any], bool]:
    from genai_prices.data_snapshot import get_snapshot

    maker, line = (
        ("openai", "-".join(model.split("-")[:2]))
        if model.startswith("gpt-")
        else ("anthropic", traits_of(model).line or "")
    )
    known = next(provider for provider in get_snapshot().providers if provider.id == maker).models
    exact = [entry for entry in known if entry.is_match(plain_id(model).lower())][:1]
    candidates = exact or [entry for entry in known if line in entry.id]
    return [entry.get_prices(datetime.now(UTC)) for entry in candidates or known], not exact


def _rate(price: Any, input_tokens: int) -> float:
    reached = [tier.price for tier in getattr(price, "tiers", ()) if input_tokens > tier.start]
    return float(reached[-1] if reached else getattr(price, "base", price)) / 1e6
