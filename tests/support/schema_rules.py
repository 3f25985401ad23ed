"""What the Messages API asks of a tool's definition. Where its documentation leaves doubt, the stricter rule is used."""

import json
import re
from functools import lru_cache

from jsonschema import Draft202012Validator, FormatChecker
from jsonschema_specifications import REGISTRY
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

_DRAFT = "https://json-schema.org/draft/2020-12/"
_KEYWORDS = {
    name for uri in REGISTRY if uri.startswith(f"{_DRAFT}meta/") for name in REGISTRY.contents(uri)["properties"]
}
_META = Draft202012Validator(Draft202012Validator.META_SCHEMA, format_checker=FormatChecker(["regex"]))


def fault_in_tool(tool):
    """Gives the reason for which a request with this tool is refused, or None."""
    if not re.fullmatch(r"[\w-]{1,64}", tool["name"], re.A):
        return "a tool's name must be up to 64 letters, digits, dashes and underscores"
    if tool.get("type", "custom") != "custom":  # the API runs it, and knows its schema
        return None
    fault = _fault_in_schema(json.dumps(tool.get("input_schema")))
    return fault and f"{tool['name']}.input_schema: {fault}"


@lru_cache(maxsize=1024)
def _fault_in_schema(text):
    odd_numbers = []
    schema = json.loads(text, parse_constant=odd_numbers.append)
    if odd_numbers:
        return f"{odd_numbers[0]} is not JSON"
    if not isinstance(schema, dict) or schema.get("type") != "object" or {"anyOf", "oneOf", "allOf"} & schema.keys():
        return "it must be a plain object schema at its root"
    if error := next(_META.iter_errors(schema), None):
        return f"it is not valid draft 2020-12 at {error.json_path}: {error.message[:200]}"
    for name in schema.get("properties", {}):
        if not re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name):
            return f"the property name {name!r} does not match ^[a-zA-Z0-9_.-]{{1,64}}$"
    root = DRAFT202012.create_resource(schema)
    return next(_faults_in_part(root, Registry().resolver_with_root(root)), None)


def _faults_in_part(resource, resolver):
    if isinstance(part := resource.contents, bool):
        return
    for keyword in part.keys() - _KEYWORDS:
        yield f"{keyword!r} is not a keyword of draft 2020-12"
    if part.get("$schema", f"{_DRAFT}schema").rstrip("#") != f"{_DRAFT}schema":
        yield "$schema names another draft than 2020-12"
    for keyword in {"$ref", "$dynamicRef"} & part.keys():
        try:
            if not isinstance(resolver.lookup(part[keyword]).contents, dict | bool):
                yield f"{part[keyword]!r} names something that is not a schema"
        except (Unresolvable, ValueError, TypeError):
            yield f"{part[keyword]!r} names nothing inside the schema"
    for child in map(DRAFT202012.create_resource, DRAFT202012.subresources_of(part)):
        yield from _faults_in_part(child, resolver.in_subresource(child))
