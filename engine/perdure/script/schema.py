"""JSON Schema as scripts use it: bounded, offline, and with the meanings that JavaScript gives it."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import regex
from jsonschema import Draft7Validator, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT7

from perdure.common.text import byte_size, size_in_words, without_middle
from perdure.common.values import Json, JsonObject, depth_of, parse_json
from perdure.script.keywords import PATTERN_CHECKER, as_in_javascript, within_time

MAX_SCHEMA_BYTES = 64 << 10
MAX_SCHEMA_DEPTH = 32
_MAX_BRANCH_DEPTH = 4
_MAX_FAULTS = 8

_HOLD_SCHEMAS = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
}
_HOLD_NAMED_SCHEMAS = {"properties", "patternProperties", "definitions", "$defs", "dependencies", "dependentSchemas"}
_KEYWORDS = {
    *Draft7Validator.META_SCHEMA["properties"],
    *validators.Draft202012Validator.VALIDATORS,
    *_HOLD_SCHEMAS,
    *_HOLD_NAMED_SCHEMAS,
    *("nullable", "deprecated", "writeOnly", "minContains", "maxContains", "$anchor"),
}
_WRITTEN_AS_TEXT = {"number": (int, float), "integer": (int, float), "boolean": bool, "array": list, "object": dict}


class InvalidSchema(ValueError):
    pass


class Schema:
    """A JSON Schema that has been checked. The constructor raises InvalidSchema."""

    def __init__(self, document: Json) -> None:
        if not isinstance(document, dict | bool):
            raise InvalidSchema("a schema is an object, such as { type: 'object', properties: {...} }.")
        if byte_size(json.dumps(document, ensure_ascii=False, separators=(",", ":"))) > MAX_SCHEMA_BYTES:
            raise InvalidSchema(f"it is larger than the limit of {size_in_words(MAX_SCHEMA_BYTES)}. Shorten it.")
        if depth_of(document) > 2 * MAX_SCHEMA_DEPTH + 2 or _nesting(document) > MAX_SCHEMA_DEPTH:
            raise InvalidSchema(f"it is deeper than the limit of {MAX_SCHEMA_DEPTH} levels. Flatten it.")
        self.document = document
        named = isinstance(document, dict) and isinstance(document.get("$schema"), str)
        draft: Any = validators.validator_for(document, default=Draft7Validator) if named else Draft7Validator
        try:
            draft.check_schema(document, format_checker=PATTERN_CHECKER)
        except SchemaError as error:
            cause = f": {error.cause}" if error.cause else ""
            raise InvalidSchema(f"at {_path(error, 'schema')}: {error.message[:300]}{cause}") from None

        parts = list(subschemas(document))
        self.unknown_keywords = sorted({name for part in parts for name in part} - _KEYWORDS)
        if document and isinstance(document, dict) and not _KEYWORDS.intersection(document):
            raise InvalidSchema("it has no JSON Schema keyword. Write { type: 'object', properties: {...} }.")
        self._resolver = Registry().resolver_with_root(DRAFT7.create_resource(document))
        for part in parts:
            self.follow(part)
        self._validator = as_in_javascript(draft)(_for_validation(document), registry=Registry())

    @property
    def roots(self) -> list[JsonObject]:
        """The parts that describe the whole value: the document and its branches."""
        return self._alternatives(self.document)

    def follow(self, part: Json) -> Json:
        """Returns the schema that `part` stands for, following any `$ref`."""
        for _ in range(MAX_SCHEMA_DEPTH):
            if not (isinstance(part, dict) and isinstance(part.get("$ref"), str)):
                return part
            try:
                part = self._resolver.lookup(part["$ref"]).contents
            except (Unresolvable, ValueError, TypeError):
                raise InvalidSchema(f"$ref {part['$ref']!r} names nothing inside this schema.") from None
        raise InvalidSchema("a $ref leads back to itself.")

    def faults(self, value: Json, name: str = "value") -> str | None:
        """Returns what is wrong with the value, in words for a person or a model, or None if it is valid."""
        try:
            with within_time(value):
                errors = [best_match([error]) for error in islice(self._validator.iter_errors(value), _MAX_FAULTS)]
        except (RecursionError, TimeoutError, re.error, regex.error):
            return f"{name} could not be checked: the schema loops, or a pattern is too slow or not supported"
        return "; ".join(f"{_path(error, name)}: {without_middle(error.message, 300)}" for error in errors) or None

    def coerce(self, value: Json) -> Json:
        """Converts text that holds the number, boolean, array or object which the schema asks for."""
        return self._coerce(value, self.document)

    def _coerce(self, value: Json, part: Json) -> Json:
        options = self._alternatives(part)
        wanted = {kind for option in options for kind in types_of(option)}
        if isinstance(value, str) and wanted and "string" not in wanted:
            try:
                parsed = parse_json(value)
            except ValueError:
                return value
            if any(isinstance(parsed, _WRITTEN_AS_TEXT[kind]) for kind in wanted & _WRITTEN_AS_TEXT.keys()):  # type: ignore[arg-type]
                value = parsed
        if isinstance(value, dict):
            return {key: self._coerce_in(item, [_field(o, key) for o in options]) for key, item in value.items()}
        if isinstance(value, list):
            return [self._coerce_in(item, [element(o, at) for o in options]) for at, item in enumerate(value)]
        return value

    def _coerce_in(self, value: Json, candidates: list[Json]) -> Json:
        described = [candidate for candidate in candidates if isinstance(candidate, dict)]
        return self._coerce(value, {"anyOf": described}) if described else value

    def _alternatives(self, part: Json) -> list[JsonObject]:
        """Returns a schema and its branches, each only once however many `$ref`s lead to it."""
        found: dict[int, JsonObject] = {}
        level = [part]
        for _ in range(_MAX_BRANCH_DEPTH + 1):
            new = {
                id(each): each for each in map(self.follow, level) if isinstance(each, dict) and id(each) not in found
            }
            found |= new
            level = [
                branch for each in new.values() for name in ("anyOf", "oneOf", "allOf") for branch in each.get(name, [])
            ]
            if not level:
                break
        return list(found.values())


def types_of(part: JsonObject) -> list[str]:
    """Returns the types that a schema names, or implies by its other keywords."""
    if "type" in part:
        return part["type"] if isinstance(part["type"], list) else [part["type"]]
    if allowed := part.get("enum", [part["const"]] if "const" in part else []):
        return [
            "string" if isinstance(item, str) else "number" for item in allowed if isinstance(item, str | int | float)
        ]
    return ["object"] if "properties" in part or "required" in part else ["array"] if "items" in part else []


def element(part: JsonObject, index: int) -> Json:
    """Returns the schema of the array item at `index`."""
    items = part.get("items")
    leading, rest = (
        (items, part.get("additionalItems")) if isinstance(items, list) else (part.get("prefixItems"), items)
    )
    return leading[index] if isinstance(leading, list) and index < len(leading) else rest


def subschemas(part: Json) -> Iterator[JsonObject]:
    if isinstance(part, dict):
        yield part
        for child in _children(part):
            yield from subschemas(child)


def _children(part: JsonObject) -> Iterator[Json]:
    for keyword, value in part.items():
        if keyword in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            yield from value.values()
        elif keyword in _HOLD_SCHEMAS:
            yield from value if isinstance(value, list) else [value]


def _nesting(part: Json) -> int:
    return 1 + max(map(_nesting, _children(part)), default=0) if isinstance(part, dict) else 0


def _field(part: JsonObject, key: str) -> Json:
    return part.get("properties", {}).get(key, part.get("additionalProperties"))


def _path(error: ValidationError | SchemaError, root: str) -> str:
    return root + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.absolute_path)


def _for_validation(document: Json) -> Json:
    """Returns a copy with `nullable` expanded and without `$schema`, which would restore the standard keywords."""
    copy = json.loads(json.dumps(document))
    for part in subschemas(copy):
        part.pop("$schema", None)
        if part.get("nullable") is True:
            if "type" in part:
                part["type"] = [*types_of(part), "null"]
            if "enum" in part:
                part["enum"] = [*part["enum"], None]
    return copy
