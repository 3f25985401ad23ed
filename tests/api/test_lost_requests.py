"""What stops and crashes cost, beside the bill of a model that charges for as long as a request is open."""

import os
import random
import signal
import threading
import time

import pytest

from support.lab import cached_only, until
from support.model import Reply, say, use

pytestmark = cached_only
PRICES = "[prices.metered]\ninput = 20\noutput = 100\n"
TOKENS_PER_SECOND = 400


class Taximeter:
    """Writes at a steady rate until the reply is whole or its client has gone, and bills what it wrote."""

    def __init__(self, seed):
        self.tokens, self.dollars, self.open = 0, 0.0, 0
        self._dice, self._lock = random.Random(seed), threading.Lock()

    def __call__(self, request):
        given, wanted = request.size // 4, min(self._dice.randint(40, 600), request.body["max_tokens"])
        with self._lock:
            self.open += 1
        made = 0
        while made < wanted:
            time.sleep(0.01)
            so_far = min(wanted, int((time.monotonic() - request.at) * TOKENS_PER_SECOND))
            if not request.is_open():
                break
            made = so_far
        with self._lock:
            self.open -= 1
            self.tokens += made
            self.dollars += (given * 20 * 1.25 + made * 100) / 1e6
        blocks, stop = (
            (use("Glob", pattern="*").blocks, "tool_use") if request.turn == 0 else (say("ok").blocks, "end_turn")
        )
        breaks = "drops" if self._dice.random() < 0.1 else None
        return Reply(blocks, stop, made, {"input_tokens": 0, "cache_creation_input_tokens": given}, breaks=breaks)


def test_a_stop_costs_what_its_requests_can_have_cost(lab):
    lab.home.config_file.write_text("[prices.metered]\ninput = 2\noutput = 10\n")
    lab.model.answer = lab.model.hold
    run_id = lab.start(
        "await parallel(Array.from({ length: 16 }, () => () => agent('a')))", model="metered", max_cost=5
    )
    until(lambda: len(lab.model.requests) == 16)
    reserved = sum(request.body["max_tokens"] for request in lab.model.requests)
    began = min(request.at for request in lab.model.requests)
    usage = lab.call(run_id, "stop").usage
    assert (reserved * 10 / 1e6 <= 2.5, usage.lost_requests) == (True, 16)
    assert usage.lost_output_tokens <= 16 * 500 * (time.monotonic() - began + 1)
    assert usage.cost_usd < usage.lost_output_tokens * 10 / 1e6 + 0.3


@pytest.mark.ci_only
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.ci_only) for seed in (1, 2))])
def test_through_crashes_and_stops_the_bill_passes_neither_the_ceiling_nor_perdures_figure(lab, seed):
    dice, ceiling = random.Random(seed), 14
    lab.home.config_file.write_text(PRICES)
    lab.model.answer_all(meter := Taximeter(seed))
    body = "await parallel(Array.from({ length: 900 }, (_, n) => () => agent('job ' + n)))"
    runs = [lab.start(body, model="metered", max_cost=ceiling, concurrency=6)]
    for blow in dice.sample(["crash", "stop"] * 2, 4):
        until(lambda: meter.open)
        time.sleep(dice.uniform(0, 0.7))
        if blow == "crash":
            until(lambda: meter.open)
            os.kill(lab.pid("worker"), signal.SIGKILL)
            until(lambda: not meter.open)
        else:
            lab.call(runs[-1], "stop")
            runs.append(lab.call(runs[-1], "resume").id)
    paused = lab.wait(runs[-1])
    assert (paused.status, "--max-cost" in paused.reason) == ("paused", True)
    lab.call(runs[-1], "stop")
    until(lambda: not meter.open)
    usages = [lab.status(run_id).usage for run_id in runs]
    assert ceiling / 3 < meter.dollars <= sum(usage.cost_usd for usage in usages) <= ceiling
    assert meter.tokens <= sum(usage.output_tokens + usage.lost_output_tokens for usage in usages)
    assert sum(usage.lost_requests for usage in usages) >= 4
