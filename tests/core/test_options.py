import pytest

from perdure.cli.options import plain_input
from perdure.common.errors import Refused
from perdure.planning.requests import read_request


def test_amounts_may_be_written_with_units():
    options = read_request({"name": "n", "budget": "1.5M", "timeout": "8h", "model": None}).options
    assert (options.budget, options.timeout, options.model) == (1_500_000, 28_800, None)


@pytest.mark.parametrize(
    ("given", "args_json"),
    [
        ({}, None),
        ({"args": None}, "null"),
        ({"args": ' {"a":1}'}, '{"a": 1}'),
        ({"args": "42"}, '"42"'),
        ({"args": "[draft] x"}, '"[draft] x"'),
    ],
)
def test_only_text_that_holds_an_object_or_array_is_parsed(given, args_json):
    assert read_request({"name": "n", **given}).args_json == args_json


@pytest.mark.parametrize(
    ("plain", "said"),
    [
        ("audit", "one JSON object"),
        ({}, "exactly one of"),
        ({"name": "a", "file": "b"}, "exactly one of"),
        ({"name": "a", "concurency": 1}, "Did you mean 'concurrency'"),
        ({"name": "a", "concurrency": 257}, "--concurrency is 257"),
        ({"name": "a", "concurrency": "4"}, "concurrency"),
        ({"name": "a", "max_cost": float("nan")}, "--max-cost"),
        ({"name": "a", "budget": "lots"}, "like 500k"),
        ({"name": "a", "env": ["TOKEN=x"]}, "name alone"),
        ({"name": "a", "args": "x" * (16 << 20)}, "16 MiB"),
        ({"name": "a", "args": float("inf")}, "not usable JSON"),
    ],
)
def test_bad_input_is_refused_by_name(plain, said):
    with pytest.raises(Refused, match=said):
        read_request(plain)


def test_args_may_be_a_sentence_or_a_text_file_but_not_a_slip(folder):
    def args(given):
        return plain_input({"source": "name", "args_text": given})["args"]

    report = folder.write("bug report.txt", "\ufeff[12:00] It fails.\r\n")
    assert (args("Why is it slow?"), args(f"@{report}"), args('"a b"')) == (
        "Why is it slow?",
        "[12:00] It fails.",
        "a b",
    )
    for slip in ("args.json", "{ key: 1 }", "'{\"a\": 1}'", f"@{folder.write('a.json', 'no json')}"):
        with pytest.raises(Refused, match="not valid JSON"):
            args(slip)
