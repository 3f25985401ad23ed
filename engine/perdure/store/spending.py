"""Decides how much one request may spend, so that a run never exceeds `--budget` or `--max-cost`."""

import math
from dataclasses import dataclass

from perdure.model.calls import CallFailed, CallHeld, Controls, Hold

NANO = 10**9
_USEFUL_TOKENS = 4096
_BUDGET_SPENT = "The run has spent its output tokens, counting lost replies at their longest. Raise --budget."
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


def allot(account: Account, quote: Quote) -> Amount | None:
    """Returns a reservation, whose tokens are the request's `max_tokens`, or None while other calls hold what is left.

    Raises CallHeld or CallFailed when the run may not spend.
    """
    account.raise_if_held()
    controls, useful = account.controls, max(_USEFUL_TOKENS, quote.needed_tokens)

    # For each limit: the tokens left if other calls spend nothing, those left if they spend all, and this call's share.
    rooms: list[tuple[float, float, float]] = []
    if quote.token_ceiling is not None:
        left: float = quote.token_ceiling - account.spent.tokens
        if left <= 0:
            raise CallFailed("budget", _BUDGET_SPENT)
        rooms.append((left, left - account.held.tokens, left / quote.concurrency))
    if controls.max_cost is not None and (quote.input_cost or quote.cost_per_token):
        money = int(controls.max_cost * NANO) - account.spent.cost - 1

        def affords(amount: float) -> float:
            return (amount - quote.input_cost) / max(quote.cost_per_token, 1e-9)

        if affords(money) < min(max(_FEWEST_PAID_TOKENS, quote.needed_tokens), quote.max_tokens):
            if account.held.tokens:
                return None  # let the requests in flight finish before the run pauses
            spent = account.spent.cost / NANO
            message = f"It has spent ${spent:.2f}, and the next request could pass --max-cost {controls.max_cost:g}."
            raise CallHeld(Hold("max_cost", message, controls.version))
        rooms.append((affords(money), affords(money - account.held.cost), affords(money / quote.concurrency)))

    tokens = quote.max_tokens
    for left, free, share in rooms:
        if free < min(useful, left, quote.max_tokens):
            return None
        tokens = int(min(tokens, free, max(share, useful)))
    return Amount(tokens, math.ceil(quote.input_cost + tokens * quote.cost_per_token))
