from dataclasses import replace
from itertools import count

import pytest

from perdure.cli.render.progress import Narrator
from perdure.cli.watch.cells import status_lines
from perdure.client import Update
from perdure.common.values import decode, encode
from perdure.model.calls import CallId, Usage
from perdure.model.events import CallEnded, CallQueued, CallStarted, RunEnded
from perdure.model.summary import Ceiling, RunUsage, Summary
from perdure.replay.core.summary_fold import SummaryFold
from perdure.views.costs import cost_warning, next_ceiling


class Calls:
    def __init__(self, **head):
        self.fold, self._numbers = SummaryFold(Summary("run", **head)), count(1)

    def add(self, many, cost=None, *, model="m", phase=None, status="succeeded", reused=False):
        """With a cost, the calls end. Gives the number of the last."""
        for _ in range(many):
            call = {"call": next(self._numbers), "model": model, "phase": phase}
            self.fold.add(CallQueued("agent" if model else "exec", reused=reused, **call))
            if not reused:
                self.fold.add(CallStarted(**call))
            if cost is not None:
                source = CallId("earlier", 1) if reused and status == "succeeded" else None
                self.fold.add(CallEnded(status, usage=Usage(cost_usd=cost) if cost else None, source=source, **call))
        return call["call"]

    def projected(self, spent=None):
        stored = decode(encode(self.fold), SummaryFold)
        open_usage = {number: Usage(cost_usd=cost) for number, cost in (spent or {}).items()}
        return stored.summary(open_usage).usage.projected_cost_usd


def test_open_calls_are_projected_by_model_and_by_a_phase_that_has_enough():
    calls = Calls()
    calls.add(3, 1, phase="read")
    calls.add(1, 5, phase="fix")
    calls.add(2, 100, model="dear", phase="read")
    calls.add(10, phase="read")
    calls.add(10, phase="fix")
    calls.add(1, model="dear", phase="fix")
    assert calls.projected() == 208 + 10 * 1 + 10 * 2 + 100
    calls.add(2, 5, phase="fix")
    assert calls.projected() == 218 + 10 * 1 + 10 * 5 + 100


def test_only_live_agents_that_ran_to_their_end_count():
    calls = Calls()
    calls.add(2, 1)
    calls.add(1, 4, status="failed")
    calls.add(10)
    for other in ({"reused": True}, {"model": None}):
        calls.add(7, **other)
        calls.add(7, 0, **other)
    calls.add(3, 0, reused=True, status="cancelled")
    calls.add(3, 0, status="failed")
    calls.add(2, 0.5, status="skipped")
    assert calls.projected() == 7 + 10 * 2


def test_what_an_open_call_has_spent_counts_once():
    calls = Calls()
    calls.add(3, 2)
    cheap, dear = calls.add(1), calls.add(1)
    assert (calls.projected(), calls.projected({cheap: 1.5}), calls.projected({cheap: 1.5, dear: 9})) == (10, 10, 17)


def test_there_is_no_projection_without_something_to_go_on():
    calls, stub = Calls(), Calls(stub=True)
    calls.add(2, 1)
    calls.add(4)
    assert calls.projected() is None
    calls.add(1, 1)
    calls.add(1, model="untried")
    assert calls.projected() == 8
    calls.add(50, model="untried")
    assert calls.projected() is None
    calls.add(1, 10, model="untried")
    assert calls.projected() == 13 + 4 + 510
    calls.fold.add(RunEnded("stopped"))
    stub.add(5, 0)
    assert (calls.projected(), stub.projected()) == (None, None)


def test_a_summary_still_takes_and_equals_a_plain_usage():
    plain = Usage(cost_usd=1)
    usage = Summary("run", usage=plain).usage
    assert (usage == plain, plain == usage, hash(usage) == hash(plain), usage == Usage()) == (True, True, True, False)
    assert (usage.projected_cost_usd, "projected" in encode(usage + plain)) == (None, False)


def heading_for(projected, limit=None, earlier=0, can_be_set=True):
    usage = RunUsage(cost_usd=2, projected_cost_usd=projected)
    return Summary("run", usage=usage, ceiling=Ceiling(limit, earlier, can_be_set))


@pytest.mark.parametrize(
    ("summary", "last_line"),
    [
        (heading_for(None), ""),
        (heading_for(20), ""),
        (heading_for(21), "perdure unpause run --max-cost USD"),
        (heading_for(21, can_be_set=False), "perdure pause run"),
        (heading_for(90, limit=100), ""),
        (heading_for(10, limit=5), "perdure unpause run --max-cost 12"),
        (heading_for(10, limit=100, earlier=95), "perdure unpause run --max-cost 110"),
    ],
)
def test_a_warning_comes_past_the_limit_or_where_a_large_run_has_none(summary, last_line):
    assert cost_warning(summary).rpartition(": ")[2] == last_line
    assert ("Press p" in status_lines(summary).plain) == bool(last_line)


def test_progress_warns_again_only_when_the_projection_has_doubled():
    narrator, figures = Narrator(routine=True), (10, 30, 59, 10, 31, 60, 100, 500)
    assert [each for each in figures if narrator.lines(Update([], heading_for(each), {}))] == [30, 60, 500]


@pytest.mark.parametrize(
    ("reason", "projected", "enough"),
    [
        ("Its ceiling is $2. The next request needs --max-cost 2.5.", 42, "53"),
        ("The next request needs --max-cost 1,200.01.", 3, "1600"),
        ("The next request needs --max-cost 0.03.", None, "0.06"),
        ("could pass --max-cost 1e+06.", None, "2000000"),
        ("This worker does not grant --max-cost 50.", 42, None),
    ],
)
def test_the_next_ceiling_covers_the_next_request_and_the_open_calls(reason, projected, enough):
    assert next_ceiling(replace(heading_for(projected), status="paused", reason=reason)) == enough
