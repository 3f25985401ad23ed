import random

import pytest

from perdure.model.calls import CallFailed, CallHeld, Controls
from perdure.store.spending import NANO, Account, Amount, Quote, Reservation, allot


def test_a_ceiling_is_shared_out_so_that_agents_still_run_together():
    account = Account(Controls(), False, Amount(), Amount())
    assert allot(account, Quote(32_000, 0, 0, 320_000, 16)).tokens == 10_000
    assert allot(account, Quote(32_000, 0, 0, 16_000, 16)).tokens == 4096
    assert allot(account, Quote(32_000, 0, 0, 100, 16)).tokens == 100


def test_no_order_of_requests_passes_a_ceiling_or_waits_for_ever():
    for seed in range(500):
        dice = random.Random(seed)
        budget, max_cost = dice.choice([None, dice.randint(1, 90_000)]), dice.uniform(0, 3)
        spent, flying = Amount(), []
        while True:
            held = Amount(sum(each.tokens for each in flying), sum(each.cost for each in flying))
            assert spent.cost + held.cost <= max_cost * NANO
            assert budget is None or spent.tokens + held.tokens <= budget
            quote = Quote(32_000, dice.uniform(0, 0.05) * NANO, 15e-6 * NANO, budget, 16)
            try:
                reserved = allot(Account(Controls(max_cost=max_cost), False, spent, held), quote)
            except (CallFailed, CallHeld):
                assert not flying
                break
            assert reserved.tokens > 0 if reserved else flying
            if reserved and flying:
                assert held.cost + reserved.cost <= (max_cost * NANO - spent.cost) / 2 + 1
                assert budget is None or held.tokens + reserved.tokens <= (budget - spent.tokens) / 2
            flying += [reserved] if reserved else []
            if not reserved or dice.random() < 0.5:
                done, part = flying.pop(dice.randrange(len(flying))), dice.choice([1, dice.random()])
                spent = Amount(spent.tokens + int(done.tokens * part), spent.cost + int(done.cost * part))


@pytest.mark.parametrize(("seconds", "tokens"), [(-5, 1), (2, 1000), (600, 32_000)])
def test_a_lost_request_costs_its_input_and_what_can_have_been_written_meanwhile(seconds, tokens):
    lost = Reservation(32_000, 7000 + 32_000 * 10, input_cost=7000, since=100).lost_at(100 + seconds)
    assert (lost.lost_output_tokens, round(lost.cost_usd * NANO)) == (tokens, 7000 + 10 * tokens)


def test_a_pause_names_a_ceiling_that_lets_the_request_through():
    quote, spent = Quote(32_000, 0.3 * NANO, 15e-6 * NANO, None, 16), Amount(0, int(0.9 * NANO))
    with pytest.raises(CallHeld, match=r"needs --max-cost 1\.27\.$"):
        allot(Account(Controls(max_cost=1), False, spent, Amount()), quote)
    assert allot(Account(Controls(max_cost=1.27), False, spent, Amount()), quote).tokens == 4096
