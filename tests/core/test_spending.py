import random

from perdure.model.calls import CallFailed, CallHeld, Controls
from perdure.store.spending import NANO, Account, Amount, Quote, allot


def test_a_ceiling_is_shared_out_so_that_agents_still_run_together():
    account = Account(Controls(), False, Amount(), Amount())
    assert allot(account, Quote(32_000, 0, 0, 160_000, 16)).tokens == 10_000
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
            flying += [reserved] if reserved else []
            if not reserved or dice.random() < 0.5:
                done, part = flying.pop(dice.randrange(len(flying))), dice.choice([1, dice.random()])
                spent = Amount(spent.tokens + int(done.tokens * part), spent.cost + int(done.cost * part))
