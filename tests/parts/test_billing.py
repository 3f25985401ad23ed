"""The test model's cache and bill, on which the tests of spending rest."""

import pytest

from support.billing import Billing
from support.model import Request, fail, say

MINUTES, HOUR = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}


def text(tokens, mark=None, letter="x"):
    block = {"type": "text", "text": letter * (4 * tokens - len('{"type":"text","text":""}'))}
    return block | ({"cache_control": mark} if mark else {})


def request(*blocks, **more):
    messages = [{"role": "user", "content": list(blocks)}]
    return Request({"model": "claude-opus-5-5", "max_tokens": 1000, "messages": messages, **more}, None, 0)


class Till(Billing):
    def __init__(self):
        super().__init__(lambda request: say("ok", tokens=100), clock=lambda: self.now)
        self.now = 0

    def charge(self, *blocks, after=0, **more):
        self.now += after
        assert self(request(*blocks, **more)).status == 200
        return self.lines[-1][1]


@pytest.fixture
def till():
    return Till()


def test_each_kind_of_token_is_reported_and_has_its_price(till):
    till.charge(text(1000, HOUR))
    reply = till(request(text(1000), text(200, HOUR), text(30, MINUTES), text(10)))
    assert reply.usage == {
        "input_tokens": 10,
        "cache_read_input_tokens": 1000,
        "cache_creation_input_tokens": 230,
        "cache_creation": {"ephemeral_5m_input_tokens": 30, "ephemeral_1h_input_tokens": 200},
    }
    assert till.total.dollars * 1e6 == pytest.approx(1200 * 8 + 30 * 5 + 10 * 4 + 1000 * 0.2 + 200 * 20)


@pytest.mark.parametrize(("tokens", "microdollars"), [(100_000, 10_050), (100_001, 50_250.5)])
def test_a_long_prompt_raises_the_price_of_the_whole_request(till, tokens, microdollars):
    assert till.charge(text(tokens), model="claude-haiku-5-5").dollars * 1e6 == pytest.approx(microdollars)


@pytest.mark.parametrize(("model", "shortest"), [("claude-opus-5-5", 512), ("claude-haiku-4-5", 4096)])
def test_a_short_prefix_is_not_cached(till, model, shortest):
    assert [till.charge(text(n, MINUTES), model=model).written for n in (shortest - 1, shortest)] == [0, shortest]


def test_only_a_breakpoint_writes_an_entry(till):
    till.charge(text(1000), text(10), cache_control=MINUTES)
    assert till.charge(text(1000), text(10, letter="y"), cache_control=MINUTES).read == 0
    assert till.charge(text(1000), text(10), text(10), cache_control=MINUTES).read == 1010


@pytest.mark.parametrize(
    ("between", "read"),
    [
        ([text(10)] * 18, 1000),
        ([text(10)] * 19, 0),
        ([{"type": "tool_use"}] * 30 + [{"type": "tool_result"}] * 30, 1000),
    ],
)
def test_a_breakpoint_looks_back_over_twenty_positions(till, between, read):
    till.charge(text(1000, MINUTES))
    assert till.charge(text(1000), *between, text(10, MINUTES)).read == read


@pytest.mark.parametrize(("mark", "seconds"), [(MINUTES, 300), (HOUR, 3600)])
def test_an_entry_lasts_from_its_latest_use(till, mark, seconds):
    waits = (0, seconds - 1, seconds - 1, seconds)
    assert [till.charge(text(1000, mark), after=wait).read for wait in waits] == [0, 1000, 1000, 0]


def test_a_read_does_not_buy_an_hour(till):
    till.charge(text(1000, MINUTES))
    assert [till.charge(text(1000, HOUR), after=wait).read for wait in (1, 300)] == [1000, 0]


def test_an_entry_exists_once_its_reply_begins_and_ages_from_its_request(till):
    def slow(_):
        till.answer = lambda request: say("ok")
        assert till.charge(text(1000, MINUTES), text(10, MINUTES, "y")).read == 0
        till.now += 200
        return say("ok")

    till.answer = slow
    till.charge(text(1000, MINUTES), text(10, MINUTES))
    assert till.charge(text(1000, MINUTES), text(10, MINUTES), after=100).read == 0


@pytest.mark.parametrize(
    ("change", "read"),
    [
        ({"max_tokens": 5}, 3000),
        ({"tool_choice": {"type": "none"}}, 2000),
        ({"thinking": {"type": "adaptive"}}, 2000),
        ({"output_config": {"effort": "low"}}, 2000),
        ({"system": [text(1000, MINUTES, "y")]}, 1000),
        ({"tools": [text(1000, MINUTES, "y")]}, 0),
        ({"model": "claude-sonnet-5-5"}, 0),
    ],
)
def test_a_change_invalidates_its_level_and_those_after_it(till, change, read):
    same = {"tools": [text(1000, MINUTES)], "system": [text(1000, MINUTES)]}
    till.charge(text(1000, MINUTES), **same)
    assert till.charge(text(1000, MINUTES), **same | change).read == read


@pytest.mark.parametrize(
    "refused",
    [
        request(*[text(10, MINUTES)] * 4, text(10), cache_control=MINUTES),
        request(text(10, MINUTES), text(10, HOUR)),
        request(text(10, HOUR), cache_control=MINUTES),
    ],
)
def test_breakpoints_that_the_api_refuses(till, refused):
    assert till(refused).status == 400


def test_an_error_costs_nothing_and_writes_nothing(till):
    answer, till.answer = till.answer, lambda request: fail(529)
    till(request(text(1000, MINUTES)))
    till.answer = answer
    assert till.charge(text(1000, MINUTES)).read == 0
    assert till.total.requests == 1
