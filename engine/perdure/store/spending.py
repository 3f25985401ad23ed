"""Decides how much one request may spend, so that a run never exceeds `--budget` or `--max-cost`."""

import math
import time
from dataclasses import dataclass

from perdure.model.calls import CallFailed, CallHeld, Controls, Hold, Usage

NANO = 10**9
TOP_TOKENS_PER_SECOND = 500
"""No hosted model is taken to write faster than this."""
_USEFUL_TOKENS = 4096
_WAVE_FRACTION = 0.5
_BUDGET_SPENT = "The run has spent its output tokens, counting those that lost replies can have used. Raise --budget."
_FEWEST_PAID_TOKENS = 64  # a shorter reply is not worth its input


@dataclass(frozen=True)
class Amount:
    tokens: int = 0
    """Output tokens."""
    cost: int = 0
    """The cost in billionths of a dollar."""

    def __neg__(self) -> "Amount":
        return Amount(-self.tokens, -self.cost)


@dataclass(frozen=True)
class Reservation(Amount):
    """The worst case of a request in flight. Its tokens are the request's `max_tokens`."""

    input_cost: int = 0
    since: float = 0.0

    def lost_at(self, end: float) -> Usage:
        """Returns the most that the request can have cost, if it was open until `end` and its reply was lost."""
        tokens = min(self.tokens, max(1, math.ceil((end - self.since) * TOP_TOKENS_PER_SECOND)))
        cost = self.input_cost + math.ceil((self.cost - self.input_cost) * tokens / self.tokens)
        return Usage(cost_usd=cost / NANO, cost_estimated=True, requests=1, lost_requests=1, lost_output_tokens=tokens)


def spent_by(usage: Usage) -> Amount:
    return Amount(usage.output_tokens + usage.lost_output_tokens, round(usage.cost_usd * NANO))


@dataclass(frozen=True)
class Account:
    controls: Controls
    is_stopping: bool
    spent: Amount
    held: Amount
    """The worst case of the requests in flight."""

    def raise_if_held(self) -> None:
        if self.is_stopping or self.controls.paused:
            raise CallHeld(Hold("stopped" if self.is_stopping else "paused", controls_version=self.controls.version))


@dataclass(frozen=True)
class Quote:
    """The worst case of one request, in billionths of a dollar."""

    max_tokens: int
    input_cost: float
    cost_per_token: float
    token_ceiling: int | None
    concurrency: int
    needed_tokens: int = 0
    """The fewest output tokens worth paying for. It is set after a reply was cut too short, to avoid another."""


def allot(account: Account, quote: Quote) -> Reservation | None:
    """Returns a reservation, or None while other calls hold what is left.

    Raises CallHeld or CallFailed when the run may not spend.
    """
    account.raise_if_held()
    controls, useful = account.controls, max(_USEFUL_TOKENS, quote.needed_tokens)

    # Requests in flight hold at most half of what is left, so that no crash can use it all up. A lone one may hold more.
    wave = _WAVE_FRACTION if account.held.tokens else 1.0
    share = _WAVE_FRACTION / quote.concurrency
    # For each limit: the tokens left if other calls spend nothing, those that are free now, and this call's share.
    rooms: list[tuple[float, float, float]] = []
    if quote.token_ceiling is not None:
        left: float = quote.token_ceiling - account.spent.tokens
        if left <= 0:
            raise CallFailed("budget", _BUDGET_SPENT)
        rooms.append((left, wave * left - account.held.tokens, share * left))
    if controls.max_cost is not None and (quote.input_cost or quote.cost_per_token):
        money = int(controls.max_cost * NANO) - account.spent.cost - 1

        def affords(amount: float) -> float:
            return (amount - quote.input_cost) / max(quote.cost_per_token, 1e-9)

        if affords(money) < min(max(_FEWEST_PAID_TOKENS, quote.needed_tokens), quote.max_tokens):
            if account.held.tokens:
                return None  # let the requests in flight finish before the run pauses
            raise CallHeld(Hold("max_cost", _ceiling_reached(account, quote, useful), controls.version))
        rooms.append((affords(money), affords(wave * money - account.held.cost), affords(share * money)))

    tokens = quote.max_tokens
    for left, free, fair in rooms:
        if free < min(useful, left, quote.max_tokens):
            return None
        tokens = int(min(tokens, free, max(fair, useful)))
    cost = math.ceil(quote.input_cost + tokens * quote.cost_per_token)
    return Reservation(tokens, cost, math.ceil(quote.input_cost), time.time())


def _ceiling_reached(account: Account, quote: Quote, tokens: int) -> str:
    needed = account.spent.cost + quote.input_cost + min(tokens, quote.max_tokens) * quote.cost_per_token
    return (
        f"It has spent ${account.spent.cost / NANO:.2f} of its ceiling of ${account.controls.max_cost:g}. "
        f"The next request needs --max-cost {math.floor(100 * needed / NANO + 1) / 100:.2f}."
    )
