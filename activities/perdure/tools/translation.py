"""Translates any JSON value into a valid schema of draft 2020-12. What cannot be translated is told in a description."""

import json
import re
from functools import lru_cache
from urllib.parse import quote, unquote, urljoin

from jsonschema import Draft202012Validator

from perdure.common.values import MAX_VALUE_DEPTH, Json, JsonObject, depth_of, readable_json
from perdure.tools.old_keywords import respelled

_HOLD_ONE = {
    *("items", "unevaluatedItems", "contains", "additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("not", "if", "then", "else", "contentSchema"),
}
_HOLD_LIST = {"prefixItems", "allOf", "anyOf", "oneOf"}
_HOLD_NAMED = {"properties", "patternProperties", "dependentSchemas", "$defs"}
_REFERENCES = {"$ref", "$dynamicRef"}
_ANCHORS = ("$anchor", "$dynamicAnchor")
_IDENTIFIERS = {"$schema", "$id", "id", *_ANCHORS}
_PLAIN = {
    *("type", "enum", "const", "required", "dependentRequired", "minProperties", "maxProperties"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern", "format", "contentEncoding", "contentMediaType"),
    *("minItems", "maxItems", "uniqueItems", "minContains", "maxContains"),
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly", "$comment"),
}
_META = Draft202012Validator(Draft202012Validator.META_SCHEMA)

Place = tuple[str, ...]
"""The keys that lead from the root of the translation to one of its parts."""


class Translation:
    def __init__(self, document: Json) -> None:
        self.is_needed = False
        """False if the document is valid as it is."""
        self._named: dict[str, Json] = {"": document}
        """The document's parts that have a URI."""
        self._places: dict[int, Place] = {}
        """Where each of the document's parts went, by its identity."""
        self._references: list[tuple[JsonObject, str, str]] = []
        """Each translated part that has a reference, with its keyword and its base URI."""
        self._links: list[tuple[JsonObject, str, Place]] = []
        if depth_of(document) > MAX_VALUE_DEPTH:
            self.root: Json = self._telling({}, document)
            return
        self.root = self._part(document, (), "")
        while self._references:
            self._link(*self._references.pop())

    def placed_at(self, *start: str) -> Json:
        """Returns the translation, with the references that it needs at that place in a larger schema."""
        for part, keyword, place in self._links:
            steps = (step.replace("~", "~0").replace("/", "~1") for step in (*start, *place))
            part[keyword] = "#" + "".join(f"/{quote(step, safe='$', errors='replace')}" for step in steps)
        return self.root

    def _part(self, given: Json, place: Place, base: str) -> Json:
        if isinstance(given, bool):
            return given
        if not isinstance(given, dict):
            return self._telling({}, given)
        self._places.setdefault(id(given), place)
        base = self._register(given, base)
        modern = respelled(given)
        self.is_needed |= modern != given
        part: JsonObject = {}
        untranslated = {}
        for keyword, value in modern.items():
            at = (*place, keyword)
            if keyword in _IDENTIFIERS:  # every reference becomes a pointer from the root, which needs none of them
                self.is_needed |= not _is_modern_identifier(keyword, value)
            elif keyword in _HOLD_ONE:
                part[keyword] = self._part(value, at, base)
            elif keyword in _HOLD_LIST and isinstance(value, list) and value:
                part[keyword] = [self._part(each, (*at, str(index)), base) for index, each in enumerate(value)]
            elif keyword in _HOLD_NAMED and isinstance(value, dict) and _has_valid_names(keyword, value):
                part[keyword] = {name: self._part(each, (*at, name), base) for name, each in value.items()}
            elif keyword in _REFERENCES and isinstance(value, str):
                part[keyword] = value
                self._references.append((part, keyword, base))
            elif keyword in _PLAIN and _is_valid(keyword, value):
                part[keyword] = value
            else:
                untranslated[keyword] = value
        return self._telling(part, untranslated) if untranslated else part

    def _telling(self, part: JsonObject, untranslated: Json) -> JsonObject:
        self.is_needed = True
        part["description"] = (
            f"{part.get('description', '')}\nIts schema also says: {readable_json(untranslated)}".strip()
        )
        return part

    def _register(self, given: JsonObject, base: str) -> str:
        """Notes the URIs of a part, and returns the base URI of the references in it."""
        anchors = [given.get(keyword) for keyword in _ANCHORS]
        if isinstance(own := given.get("$id", given.get("id")), str):
            base, anchor = _absolute(own, base)
            self._named.setdefault(base, given)
            anchors.append(anchor)
        for name in filter(None, anchors):
            self._named.setdefault(f"{base}#{name}", given)
        return base

    def _link(self, part: JsonObject, keyword: str, base: str) -> None:
        uri, fragment = _absolute(part[keyword], base)
        target = self._find(uri, fragment)
        if target is None and part[keyword].startswith("#"):  # generators often overlook that an id moves the base
            self.is_needed, uri, target = True, "", self._find("", fragment)
        if isinstance(target, dict):
            self._links.append((part, keyword, self._place_of(target, uri)))
        elif isinstance(target, bool):
            del part[keyword]
            part |= {} if target else {"not": {}}
        else:
            self._telling(part, {keyword: part.pop(keyword)})

    def _find(self, uri: str, fragment: str) -> Json:
        if fragment and not fragment.startswith("/"):
            return self._named.get(f"{uri}#{fragment}")
        found = self._named.get(uri)
        for step in unquote(fragment).split("/")[1:]:
            if isinstance(found, list):
                found = {str(index): each for index, each in enumerate(found)}
            found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
        return found

    def _place_of(self, target: JsonObject, base: str) -> Place:
        """Returns where a part went. One that was left out, such as one of OpenAPI's `components`, is added."""
        if id(target) not in self._places:
            self.is_needed, definitions = True, self.root.setdefault("$defs", {})
            name = f"part{len(definitions)}"
            while name in definitions:
                name += "_"
            definitions[name] = self._part(target, ("$defs", name), base)
        return self._places[id(target)]


def _absolute(reference: str, base: str) -> tuple[str, str]:
    """Returns the URI and the fragment that a reference names."""
    uri, _, fragment = reference.partition("#")
    try:
        return urljoin(base, uri), fragment
    except ValueError:
        return uri, fragment


def _is_modern_identifier(keyword: str, value: Json) -> bool:
    if keyword == "$schema":
        return bool(str(value).rstrip("#") == Draft202012Validator.META_SCHEMA["$id"])
    return keyword != "id" and _is_valid(keyword, value)


def _has_valid_names(keyword: str, parts: JsonObject) -> bool:
    return keyword != "patternProperties" or all(_is_valid("pattern", name) for name in parts)


def _is_valid(keyword: str, value: Json) -> bool:
    if keyword in ("description", "title"):  # the commonest by far, and each is different
        return isinstance(value, str)
    try:
        return _fits_the_draft(keyword, json.dumps(value, allow_nan=False))
    except ValueError:
        return False


@lru_cache(maxsize=1024)
def _fits_the_draft(keyword: str, value_json: str) -> bool:
    value = json.loads(value_json)
    if keyword == "pattern" and isinstance(value, str):
        try:
            re.compile(value)  # servers differ in their dialect, so JavaScript's own forms are not relied on
        except (re.error, OverflowError, RecursionError):
            return False
    return _META.is_valid({keyword: value})
