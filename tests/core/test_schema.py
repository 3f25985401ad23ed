import pytest

from perdure.script.sample import sample
from perdure.script.schema import InvalidSchema, Schema


def nested(depth):
    return {"type": "object", "properties": {"a": nested(depth - 1)}} if depth > 1 else {"type": "string"}


@pytest.mark.parametrize(
    ("document", "said"),
    [
        ("object", "a schema is an object"),
        ({"properties": {"n": {"type": "numbr"}}}, "schema.properties.n.type"),
        ({"title": "x" * 70_000}, "64 KiB"),
        (nested(33), "32 levels"),
        ({"pattern": "("}, "regex"),
        ({"$ref": "#/nowhere"}, "names nothing"),
        ({"$ref": "file:///schema.json"}, "names nothing"),
        ({"$ref": "#"}, "back to itself"),
        ({"name": "string"}, "no JSON Schema keyword"),
    ],
)
def test_an_invalid_schema_is_refused(document, said):
    with pytest.raises(InvalidSchema, match=said):
        Schema(document)


@pytest.mark.parametrize(
    ("document", "good", "bad"),
    [
        (nested(32), {"a": {}}, {"a": 1}),
        ({"pattern": r"^[^]\u{1F600}$"}, "\n😀", "😀"),
        ({"multipleOf": 0.01}, 19.99, 19.995),
        ({"type": "string", "nullable": True}, None, 1),
        ({"pattern": r"^(?<word>\p{L}+)$"}, "é", "1"),
        ({"pattern": "^(a|aa)+$"}, "aaa", "a" * 80 + "!"),
        ({"uniqueItems": True}, [{"n": n} for n in range(20_000)], [1, 1.0]),
        ({"items": [{"type": "string"}]}, ["a", 1], [1]),
        (
            {"$schema": "https://json-schema.org/draft/2020-12/schema", "prefixItems": [{"multipleOf": 0.01}]},
            [19.99],
            [0.001],
        ),
    ],
)
def test_keywords_mean_what_they_do_in_javascript(document, good, bad):
    assert Schema(document).faults(good) is None
    assert Schema(document).faults(bad)


def test_text_is_converted_only_where_the_schema_asks_for_something_else():
    fields = {
        "n": {"type": "integer"},
        "list": {"items": {"$ref": "#/$defs/n"}},
        "either": {"type": ["string", "number"]},
    }
    schema = Schema({"properties": fields, "$defs": {"n": {"type": "number"}}})
    converted = schema.coerce({"extra": "1", "list": '["2", 3]', "either": "4", "n": "5"})
    assert list(converted.items()) == [("extra", "1"), ("list", [2, 3]), ("either", "4"), ("n", 5)]
    assert schema.coerce({"n": "NaN"}) == {"n": "NaN"}


@pytest.mark.parametrize(
    "document",
    [
        {
            "type": "object",
            "required": ["a", "error"],
            "properties": {"a": {"enum": ["x", "y"]}, "error": {"type": ["null", "string"]}},
        },
        {"type": "array", "minItems": 3, "uniqueItems": True, "items": {"type": "string", "minLength": 30}},
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        {"type": "integer", "minimum": 7, "multipleOf": 5},
        {"type": "string", "maxLength": 3},
        {"type": "string", "enum": [None, "x"]},
        {"allOf": [{"required": ["a"]}, {"required": ["b"], "properties": {"b": {"const": 4}}}]},
        {"type": "object", "required": ["kids"], "properties": {"kids": {"type": "array", "items": {"$ref": "#"}}}},
    ],
)
def test_a_sample_fits_its_schema(document):
    assert Schema(document).faults(sample(Schema(document))) is None


def test_a_sample_says_that_all_went_well():
    kinds = {"rejected": "array", "exitCode": "integer", "failed": "boolean", "noErrors": "boolean", "error": "string"}
    schema = Schema({"properties": {name: {"type": kind} for name, kind in kinds.items()}})
    assert sample(schema) == {"rejected": [], "exitCode": 0, "failed": False, "noErrors": True}
