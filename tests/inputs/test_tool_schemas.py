"""Whatever schema a script or a server gives, the API takes what is sent, and its author gets their own keys."""

import copy
import json
import random

import pytest
from jsonschema import Draft202012Validator

from perdure.agent.output import structured_output
from perdure.script.sample import sample
from perdure.script.schema import Schema
from perdure.tools.registry import TOOLS
from perdure.tools.sendable import sendable
from support.schema_rules import fault_in_tool

DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{number}/schema#" for number in (4, 7))
MODERN = "https://json-schema.org/draft/2020-12/schema"
TEXT, NUMBER = {"type": "string"}, {"type": "number"}
NAMES = ["a", "b", "value", "value_0", "root cause", "src/a.py", "~0", "é", "", "100%", "x" * 65, "$ref", "end\n"]


def holding(**properties):
    return {"type": "object", "properties": properties}


def fault_in(schema):
    return fault_in_tool({"name": "tool", "input_schema": schema})


@pytest.mark.parametrize(
    "document",
    [
        *(tool.input_schema for tool in TOOLS.values()),
        holding(a=holding(**{"root cause": {"anyOf": [TEXT, NUMBER]}}), nullable=True, id={"default": {"$ref": "x"}}),
        {**holding(a={"$ref": "#/$defs/a b"}, b={"$ref": "#"}), "$defs": {"a b": {"pattern": "^a(?!b)"}}},
        {**holding(a={"$ref": "#n"}, b={"$anchor": "n"}), "$schema": MODERN, "$id": "urn:example:a"},
        {**holding(a={"$ref": "b.json"}, b={"$id": "b.json"}), "$id": "https://example.invalid/a.json"},
    ],
)
def test_a_schema_that_the_api_takes_is_sent_as_it_is(document):
    assert fault_in(document) is None
    assert json.dumps(sendable(document).schema) == json.dumps(document)


def told(text, **rest):
    return {**rest, "description": f"Its schema also says: {text}"}


@pytest.mark.parametrize(
    ("part", "sent"),
    [
        ({"items": [TEXT], "additionalItems": False}, {"prefixItems": [TEXT], "items": False}),
        ({"minimum": 1, "exclusiveMinimum": True}, {"exclusiveMinimum": 1}),
        ({"maximum": 1, "exclusiveMaximum": False}, {"maximum": 1}),
        (holding(b={"required": True}, c={"required": False}), {**holding(b={}, c={}), "required": ["b"]}),
        (
            {"dependencies": {"a": ["b"], "c": TEXT}},
            {"dependentRequired": {"a": ["b"]}, "dependentSchemas": {"c": TEXT}},
        ),
        ({**TEXT, "enum": ["x"], "nullable": True}, {"type": ["string", "null"], "enum": ["x", None]}),
        ({**TEXT, "$schema": DRAFT_7, "id": "a"}, TEXT),
        (
            {"definitions": {"b": {"$id": "#b"}}, "items": {"$ref": "#b"}},
            {"$defs": {"b": {}}, "items": {"$ref": "#/properties/a/$defs/b"}},
        ),
        ({"type": "int", "minimum": 1}, told('{"type": "int"}', minimum=1)),
        ({**TEXT, "pattern": "("}, told('{"pattern": "("}', **TEXT)),
        ({"$ref": "#/nowhere"}, told('{"$ref": "#/nowhere"}')),
        ({"$ref": "other.json#/a"}, told('{"$ref": "other.json#/a"}')),
        ({"maximum": float("inf")}, told('{"maximum": Infinity}')),
        ("string", told('"string"')),
        ({"description": "Size.", "unit": "kg"}, {"description": 'Size.\nIts schema also says: {"unit": "kg"}'}),
    ],
)
def test_what_the_api_refuses_is_respelled_or_told(part, sent):
    assert fault_in(holding(a=part))
    assert sendable(holding(a=part)).schema == holding(a=sent)


def test_a_part_outside_the_keywords_is_kept_for_its_references():
    document = {**holding(a={"$ref": "#/components/n"}), "components": {"n": {**NUMBER, "nullable": True}}}
    sent = Draft202012Validator(sendable(document).schema)
    assert [sent.is_valid({"a": value}) for value in (1, None, "x")] == [True, True, False]


def test_a_schema_too_deep_to_walk_is_told_whole():
    document = TEXT
    for _ in range(200):
        document = holding(a=document)
    sent = sendable(document).schema
    assert (fault_in(sent), json.dumps(document) in sent["properties"]["value"]["description"]) == (None, True)


KEYWORDS = [
    *Draft202012Validator.VALIDATORS,
    *("definitions", "$defs", "dependencies", "additionalItems", "nullable", "id", "$id", "$schema", "$anchor"),
    *("description", "default", "examples", "then", "x-order", "$recursiveRef", "properties", "$ref", "items"),
]
SCRAPS = [
    *(None, True, False, 0, -1, 1.5, float("nan"), [], {}, ["a", "a"], ["string", None], "object", "String", "any"),
    *("#", "#/", "#/properties/a", "#/definitions/a", "#/items/0", "#/default", "#/x-order/a", "#a", "a.json"),
    *("http://[", "(", r"\p{L}", "a{99999999999}", DRAFT_4, MODERN),
]


def nonsense(rng, depth):
    def value():
        match rng.randrange(5 if depth else 1):
            case 0 | 1:
                return copy.deepcopy(rng.choice(SCRAPS))
            case 2:
                return nonsense(rng, depth - 1)
            case 3:
                return [nonsense(rng, depth - 1) for _ in range(rng.randrange(3))]
        return {name: nonsense(rng, depth - 1) for name in ["a", *rng.sample(NAMES, rng.randrange(2))]}

    return {keyword: value() for keyword in rng.sample(KEYWORDS, rng.randrange(5))}


@pytest.mark.parametrize("seed", range(4))
def test_any_nonsense_becomes_a_schema_that_the_api_takes(seed):
    rng, refused = random.Random(seed), 0
    for _ in range(250):
        document = nonsense(rng, 3) | rng.choice([{}, {"type": "object"}])
        before, sent = json.dumps(document), sendable(document).schema
        assert fault_in(sent) is None, before
        assert json.dumps(document) == before
        assert sendable(sent).schema is sent, before
        refused += sent is not document
    assert refused > 150


def old_schema(rng, draft, depth):
    """A valid schema in the forms of an earlier draft."""

    def inner():
        return old_schema(rng, draft, depth - 1)

    names = rng.sample(NAMES, 2)
    match rng.randrange(9) if depth else rng.randrange(4):
        case 0:
            return {**rng.choice([TEXT, NUMBER, {"enum": [1, "x"]}]), "nullable": rng.random() < 0.5, "x-order": 1}
        case 1:
            return {**NUMBER, "minimum": 1, "exclusiveMinimum": rng.random() < 0.5 if draft == DRAFT_4 else 1}
        case 2:
            return {"$ref": "#/definitions/a~1b%20c"}
        case 3:
            return {"type": "array", "items": {"$ref": "#"}}
        case 4:
            return {"type": "array", "items": [inner(), inner()], "additionalItems": rng.choice([False, inner()])}
        case 5:
            return {rng.choice(["anyOf", "oneOf", "allOf"]): [inner(), inner()]}
        case 6:
            return {"type": "object", "dependencies": {names[0]: rng.choice([names[1:], inner()])}}
    return {**holding(**{name: inner() for name in names}), "required": names[:1], "additionalProperties": False}


def changed(rng, value):
    if isinstance(value, dict) and value and rng.random() < 0.8:
        name = rng.choice(list(value))
        return value | {name: changed(rng, value[name])}
    if isinstance(value, list) and value and rng.random() < 0.8:
        return [*value[:-1], *(changed(rng, value[-1]) for _ in range(rng.randrange(3)))]
    return rng.choice([None, 1, 2, "x", [], [1], dict.fromkeys(rng.sample(NAMES, rng.randrange(9)), 1)])


@pytest.mark.parametrize("seed", range(4))
def test_what_is_sent_accepts_the_same_values_and_the_script_gets_them(seed):
    rng, verdicts = random.Random(seed), []
    for _ in range(60):
        draft = rng.choice([DRAFT_4, DRAFT_7])
        root = old_schema(rng, draft, 3)
        document = {**root, "$schema": draft, "definitions": {"a/b c": {**TEXT, "nullable": True}}}
        output, original = structured_output(document), Schema(document)
        assert fault_in_tool(output.definition) is None, document
        sent = output.definition["input_schema"]
        is_wrapped = "$defs" not in sent
        for value in [first := sample(original), *(changed(rng, first) for _ in range(10))]:
            given = {sent["required"][0]: value} if is_wrapped else value
            verdicts.append(is_valid := original.faults(value) is None)
            assert Draft202012Validator(sent).is_valid(given) == is_valid, (document, value)
            assert not is_valid or output.read(given) == (value, None), (document, value)
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.8


COUNTED = {**holding(n=NUMBER), "required": ["n"]}
ODD = holding(**{"root cause": TEXT, "value": {"type": "object"}})


@pytest.mark.parametrize(
    ("document", "given", "value"),
    [
        (COUNTED, {"result": {"n": 1}}, {"n": 1}),
        (COUNTED, {"input": '{"n": "1"}'}, {"n": 1}),
        (COUNTED, {"n": {"n": 1}}, {"n": 1}),
        (holding(n=NUMBER), {"result": {"n": 1}}, {"result": {"n": 1}}),
        ({"type": "array"}, {"items": [1]}, [1]),
        ({"type": "array"}, {"value": {"items": [1]}}, [1]),
        ({"anyOf": [COUNTED, TEXT]}, {"n": 1}, {"n": 1}),
        # As a call sends them whose stored preamble has the schema in an earlier form
        (ODD, {"root cause": "x"}, {"root cause": "x"}),
        (ODD, {"value": {"root cause": "x"}}, {"value": {"root cause": "x"}}),
        ({**COUNTED, "nullable": True}, {"n": 1}, {"n": 1}),
        ({"anyOf": [holding(value=NUMBER), NUMBER]}, {"value": 1, "note": "x"}, 1),
    ],
)
def test_a_result_is_found_where_the_model_put_it(document, given, value):
    assert structured_output(document).read(given) == (value, None)


@pytest.mark.parametrize(
    ("document", "given", "said"),
    [
        (COUNTED, {"result": {"n": "x"}}, "'n' is a required property"),
        (COUNTED, {"result": {"n": 1}, "note": "x"}, "'n' is a required property"),
        (COUNTED, {"a": {"b": {"n": 1}}}, "'n' is a required property"),
        (holding(n=NUMBER), {"n": {"about": 3}}, "value.n"),
        ({"required": ["n"]}, {"value": {"m": 1}}, "'n' is a required property"),
        ({**COUNTED, "nullable": True}, {"error": None}, "'n' is a required property"),
        ({"items": NUMBER}, {"a": [1], "b": [2]}, '{"value": ...}'),
        (True, {"name": "x"}, '{"value": ...}'),
    ],
)
def test_no_part_of_a_wrong_result_is_taken_for_the_whole(document, given, said):
    assert said in structured_output(document).read(given)[1]
