"""A prompt cache and a bill for the scripted model, by Anthropic's documented rules. It uses none of perdure's code.

    lab.model.answer = billing = Billing(turns(use("Read", file_path="a"), say("ok")), first_token_seconds=0.2)
    assert lab.run(...).usage.cost_usd == pytest.approx(billing.total.dollars)

A token is 4 bytes of a block's JSON.
"""

import hashlib
import json
import math
import threading
import time
from dataclasses import astuple, dataclass, replace
from itertools import pairwise

from support.model import fail

BYTES_PER_TOKEN, MOST_BREAKPOINTS, LOOKBACK = 4, 4, 20
LIFETIMES = {"5m": 300, "1h": 3600}


@dataclass(frozen=True)
class Tariff:
    """Dollars for a million tokens. A write costs 1.25 times the input price, or twice it for an hour."""

    input: float
    output: float
    read: float
    shortest: int = 512
    """A shorter prefix is not cached."""
    long_after: float = math.inf
    long_factor: float = 1
    """Multiplies the whole price of a request whose prompt is longer than `long_after`."""


TARIFFS = {
    "claude-fable-5-2": Tariff(8, 40, 0.2),
    "claude-opus-5-5": Tariff(4, 20, 0.2),
    "claude-sonnet-5-5": Tariff(2, 10, 0.1),
    "claude-sonnet-5": Tariff(2, 10, 0.2, shortest=1024),
    "claude-haiku-5-5": Tariff(0.1, 0.5, 0.01, long_after=100_000, long_factor=5),
    "claude-haiku-4-5": Tariff(1, 5, 0.1, shortest=4096),
}


@dataclass(frozen=True)
class Charge:
    """The tokens and dollars of one request, or of several added up."""

    requests: int = 0
    input: int = 0
    written_5m: int = 0
    written_1h: int = 0
    read: int = 0
    output: int = 0
    dollars: float = 0

    @property
    def written(self):
        return self.written_5m + self.written_1h

    @property
    def prompt(self):
        return self.input + self.written + self.read

    def __add__(self, other):
        return Charge(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class _Prefix:
    """A prompt, up to the end of one block."""

    digest: bytes
    tokens: int
    position: int
    lifetime: int | None
    """Set if the block is a breakpoint."""


def _listed(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _blocks(body):
    """Gives each block in the cache's order, with the settings that it depends on beyond the blocks before it."""
    yield from ((body["model"], tool) for tool in body.get("tools", []) if not tool.get("defer_loading"))
    for block in _listed(body.get("system", [])):
        if not block["text"].startswith("x-anthropic-billing-header:"):  # the API removes Claude Code's attribution
            yield [body["model"], body.get("speed")], block
    effort = body.get("output_config", {}).get("effort")
    settings = [body["model"], body.get("speed"), body.get("tool_choice"), body.get("thinking"), effort]
    for message in body["messages"]:
        yield from (([*settings, message["role"]], block) for block in _listed(message["content"]))


def _prefixes(body):
    prefixes, digest, tokens, position, last_type = [], b"", 0, 0, None
    for settings, block in _blocks(body):
        content = {name: value for name, value in block.items() if name != "cache_control"}
        text = json.dumps(content, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
        digest = hashlib.sha256(digest + json.dumps(settings).encode() + text).digest()
        tokens += math.ceil(len(text) / BYTES_PER_TOKEN)
        # To the lookback, a run of tool calls is one position, and so is a run of their results.
        position += not (block.get("type") == last_type and last_type in ("tool_use", "tool_result"))
        last_type = block.get("type")
        prefixes.append(_Prefix(digest, tokens, position, _lifetime(block)))
    if _lifetime(body) and not prefixes[-1].lifetime:
        prefixes[-1] = replace(prefixes[-1], lifetime=_lifetime(body))
    return prefixes


def _lifetime(marked):
    return LIFETIMES[control.get("ttl", "5m")] if (control := marked.get("cache_control")) else None


def _fault(body, prefixes):
    lifetimes = [prefix.lifetime for prefix in prefixes if prefix.lifetime]
    if len(lifetimes) > MOST_BREAKPOINTS:
        return f"at most {MOST_BREAKPOINTS} blocks may have cache_control"
    if any(earlier < later for earlier, later in pairwise(lifetimes)):
        return "a cache_control with a ttl of 1h must not come after one of 5m"
    if _lifetime(body) not in (None, prefixes[-1].lifetime):
        return "the request's cache_control and that of its last block must have the same ttl"
    return None


def _priced(charge, tariff):
    inputs = charge.input + 1.25 * charge.written_5m + 2 * charge.written_1h
    dollars = (inputs * tariff.input + charge.read * tariff.read + charge.output * tariff.output) / 1e6
    return replace(charge, dollars=dollars * (tariff.long_factor if charge.prompt > tariff.long_after else 1))


class Billing:
    """An `answer` that wraps another. A reply begins once `first_token_seconds` have passed and that one returns."""

    def __init__(self, answer, *, first_token_seconds=0, clock=time.monotonic, tariffs=TARIFFS):
        self.answer, self.first_token_seconds, self.clock, self.tariffs = answer, first_token_seconds, clock, tariffs
        self.lines = []
        """A request and its Charge, for each reply in the order in which they began. An error has none."""
        self._entries = {}  # a prefix's digest: when it was last used, and its lifetime
        self._lock = threading.Lock()

    @property
    def total(self):
        return self.total_of(lambda request: True)

    def total_of(self, is_wanted):
        return sum((charge for request, charge in self.lines if is_wanted(request)), Charge())

    def __call__(self, request):
        body, began = request.body, self.clock()
        tariff, prefixes = self.tariffs[body["model"]], _prefixes(body)
        if fault := _fault(body, prefixes):
            return fail(400, fault)
        breakpoints = [prefix for prefix in prefixes if prefix.lifetime and prefix.tokens >= tariff.shortest]
        hits = self._hits(prefixes, breakpoints, began)
        time.sleep(self.first_token_seconds)
        reply = self.answer(request)
        if reply.status != 200:
            return reply

        read = max((hit.tokens for hit in hits), default=0)
        written = [prefix for prefix in breakpoints if prefix.tokens > read]
        hour_end = max((prefix.tokens for prefix in written if prefix.lifetime == LIFETIMES["1h"]), default=read)
        end = max((prefix.tokens for prefix in written), default=read)
        output = min(reply.tokens, body["max_tokens"])
        charge = _priced(Charge(1, prefixes[-1].tokens - end, end - hour_end, hour_end - read, read, output), tariff)
        # A breakpoint inside what was read costs nothing, so it cannot buy an hour.
        passed = [replace(prefix, lifetime=LIFETIMES["5m"]) for prefix in breakpoints if prefix.tokens <= read]
        with self._lock:
            for prefix in (*passed, *hits, *written):
                used, lifetime = self._entries.get(prefix.digest, (began, 0))
                if used + lifetime <= began + prefix.lifetime:
                    self._entries[prefix.digest] = began, prefix.lifetime
            self.lines.append((request, charge))
        usage = {
            "input_tokens": charge.input,
            "cache_read_input_tokens": charge.read,
            "cache_creation_input_tokens": charge.written,
            "cache_creation": {
                "ephemeral_5m_input_tokens": charge.written_5m,
                "ephemeral_1h_input_tokens": charge.written_1h,
            },
        }
        return replace(reply, usage=reply.usage | usage)

    def _hits(self, prefixes, breakpoints, now):
        """For each breakpoint, the longest live entry in its reach, with the lifetime that it was written with."""
        live = [
            replace(prefix, lifetime=entry[1])
            for prefix in prefixes
            if (entry := self._entries.get(prefix.digest)) and now < sum(entry)
        ]
        reached = (
            [hit for hit in live if hit.tokens <= mark.tokens and mark.position - hit.position < LOOKBACK]
            for mark in breakpoints
        )
        return [found[-1] for found in reached if found]
