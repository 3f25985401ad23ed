"""Values on their way from Python to a script and back, through each door, and through replay."""

import json
import random
import struct

import pytest

from perdure.common.errors import Refused
from perdure.planning.requests import read_request
from support.lab import script
from support.simulation import play, succeed

PIECES = [*'a "\\/\n\r\0\x7fé\u2028\ufeff\uffff😀', "\\u0000", "</script>", "${x}"]
HALVES = ["\ud800.", ".\udfff"]
KEYS = ["__proto__", "constructor", "toJSON", "then", "length", "", "z", "a", "0", "7", "10", "07", "-1", "4294967295"]
NUMBERS = [0, -1, 2**31, 2**53 - 1, 2**53 + 1, -(2**63), 10**21, 10**300, 0.1, 5e-324, 1.7976931348623157e308]


def any_value(draw, pieces, depth=0):
    def text():
        return "".join(draw.choices(pieces, k=draw.randrange(5)))

    match draw.randrange(7 if depth < 4 else 4):
        case 0:
            return text()
        case 1:
            return draw.choice(NUMBERS)
        case 2:
            return struct.unpack("d", struct.pack("Q", draw.randrange(1, 0x7FF << 52)))[0]
        case 3:
            return draw.choice([True, False, None])
        case 4:
            return [any_value(draw, pieces, depth + 1) for _ in range(draw.randrange(4))]
    return {draw.choice([*KEYS, text()]): any_value(draw, pieces, depth + 1) for _ in range(draw.randrange(6))}


def spelled(value):
    """So that key order counts, and true is not 1. Every number is a double."""
    return json.dumps(json.loads(json.dumps(value), parse_int=float))


def in_javascripts_order(value):
    """Keys that are array indices come first, ascending."""
    if isinstance(value, list):
        return [*map(in_javascripts_order, value)]
    if not isinstance(value, dict):
        return value
    keys = sorted(value, key=lambda key: int(key) if key in ("0", "7", "10") else 99)
    return {key: in_javascripts_order(value[key]) for key in keys}


def args_json(value):
    return read_request({"name": "n", "args": value}).args_json


@pytest.mark.parametrize("seed", range(5))
def test_a_result_comes_back_from_every_door_as_it_went_in(seed):
    draw = random.Random(seed)
    values = [any_value(draw, PIECES + HALVES) for _ in range(100)]
    body = """
        const given = await workflow('echo', await agent('give'))
        perdure.checkpoint(given)
        return [given, Object.keys(Object.prototype)]"""
    summary = play(body, answer=lambda _: succeed(values), children={"echo": script("return args")}).summary
    expected = in_javascripts_order(values)
    assert spelled([summary.checkpoint, summary.result]) == spelled([expected, [expected, []]])


@pytest.mark.parametrize("seed", range(5))
def test_args_arrive_as_they_were_given(seed):
    draw = random.Random(seed)
    values = [any_value(draw, PIECES) for _ in range(100)]
    assert spelled(play("return args", args_json=args_json(values)).summary.result) == spelled(
        in_javascripts_order(values)
    )


@pytest.mark.parametrize("seed", range(3))
def test_args_and_prompts_lose_only_their_lone_surrogates(seed):
    draw = random.Random(seed)
    texts = ["".join(draw.choices(PIECES + HALVES, k=6)) for _ in range(30)]
    mended = [text.replace("\ud800", "\ufffd").replace("\udfff", "\ufffd") for text in texts]
    world = play(f"for (const text of {json.dumps(texts)}) await agent(text); return args", args_json=args_json(texts))
    assert (world.prompts, world.summary.result) == (mended, mended)


@pytest.mark.parametrize("seed", range(3))
def test_128_levels_pass_and_one_more_is_refused(seed):
    draw, value = random.Random(seed), 1
    for _ in range(128):
        value = draw.choice([[0, value], {draw.choice(KEYS): value}])
    assert play("return args", args_json=args_json(value)).summary.result == value
    assert "128 levels" in play("return [args]", args_json=args_json(value)).summary.error.message
    with pytest.raises(Refused, match="128 levels"):
        args_json([value])
