"""What each Claude model accepts. Gateways and clouds have no Models API, so it is worked out from the id."""

import re
from dataclasses import dataclass
from functools import lru_cache

from perdure.agent.provider import Model
from perdure.model.options import EFFORTS, Effort

ALIASES = {
    "haiku": "claude-haiku-5-5",
    "sonnet": "claude-sonnet-5-6",
    "opus": "claude-opus-5-6",
    "fable": "claude-fable-5-2",
}
DEFAULT_MODEL = "sonnet"
_OTHER_MODELS = (
    *("mythos-5-2", "sonnet-5-5", "fable-5-1", "opus-5-5", "mythos-5-1", "sonnet-5", "fable-5", "mythos-5", "opus-5"),
    *("opus-4-8", "opus-4-7", "opus-4-6", "sonnet-4-6", "haiku-4-5", "haiku-4-5-20251001", "opus-4-5"),
    "opus-4-5-20251101",
)

_LINE = re.compile(r"haiku|sonnet|opus|fable|mythos")
_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d)(?:[-.](\d)(?!\d))?")


@dataclass(frozen=True)
class Traits:
    """A model's family, capabilities and token limits."""

    line: str | None
    efforts: tuple[Effort, ...]
    thinks_adaptively: bool
    max_tokens: int
    context_tokens: int
    has_hour_cache: bool
    has_regional_premium: bool = True

    def nearest_effort(self, wanted: str | None) -> Effort | None:
        allowed = [effort for effort in self.efforts if wanted and EFFORTS.index(effort) <= EFFORTS.index(wanted)]
        return allowed[-1] if allowed else None

    def reply_tokens(self, effort: str | None) -> int:
        """Returns the usual `max_tokens`, kept low because each request reserves it. A longer reply is continued."""
        return min(self.max_tokens, 64_000 if effort in ("xhigh", "max") else 32_000)


@lru_cache(maxsize=256)
def traits_of(model: str) -> Traits:
    line = found[0] if (found := _LINE.search(model)) else None
    if not (numbered := _VERSION.search(model)):
        return Traits(line, EFFORTS, False, 32_000, 200_000, False)
    version = int(numbered[1]), int(numbered[2] or 0)
    if version >= (4, 7):
        return Traits(line, EFFORTS, True, 128_000, 1_000_000, True)
    if version == (4, 6):
        return Traits(line, ("low", "medium", "high", "max"), True, 128_000, 1_000_000, True)
    efforts = EFFORTS[:3] if (line, version) == ("opus", (4, 5)) else ()
    is_recent = version >= (4, 5)
    return Traits(line, efforts, False, 32_000 if version >= (3, 7) else 4096, 200_000, is_recent, is_recent)


def known_models() -> list[Model]:
    """Returns the known Claude models, with the default first. Any other id is sent unchanged."""
    ids = [ALIASES[DEFAULT_MODEL], *ALIASES.values(), *(f"claude-{name}" for name in _OTHER_MODELS)]
    return [Model(each, traits_of(each).efforts) for each in dict.fromkeys(ids)]
