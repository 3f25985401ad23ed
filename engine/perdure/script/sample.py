"""Generates a value that fits a schema, for runs with stub answers."""

import math
import re

from perdure.common.values import Json, JsonObject
from perdure.script.schema import Schema, element, types_of

_OPTIONAL_DEPTH = 6
_MAX_SIZE = 10_000
# A stub says that things went well, so that a script takes its main path and its loops end.
_BAD_NEWS = re.compile(
    r"refut|error|block|abort|fail|skip|reject|cancel|conflict|duplicate|more|continue|exit_?code", re.I
)
_NEGATED = re.compile(r"no[A-Z_]")


def sample(schema: Schema) -> Json:
    """Returns a value that fits the schema, unless the schema has a `pattern` or conditions."""
    return _Sampler(schema).value(schema.document, "value", depth=0, index=0)


class _Sampler:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._values_left = _MAX_SIZE

    def value(self, part: Json, name: str, depth: int, index: int) -> Json:
        self._values_left -= 1
        if self._values_left < 0 or depth > 64:
            return None
        part = self._flattened(part, depth)
        if "const" in part:
            return part["const"]
        if part.get("enum"):
            members = [member for member in part["enum"] if member is not None] or [None]
            return members[index % len(members)]
        is_bad_news = bool(_BAD_NEWS.search(name)) and not _NEGATED.match(name)
        match next((kind for kind in types_of(part) if kind != "null"), "null" if "type" in part else "string"):
            case "object":
                fields = part.get("properties", {})
                optional = [key for key in fields if fields[key] is not False and not _is_complaint(key, fields[key])]
                names = dict.fromkeys([*(optional if depth < _OPTIONAL_DEPTH else []), *part.get("required", [])])
                extra = part.get("additionalProperties")
                return {key: self.value(fields.get(key, extra), key, depth + 1, index) for key in names}
            case "array":
                fixed = part.get("prefixItems", part.get("items"))
                usual = len(fixed) if isinstance(fixed, list) else int(depth < _OPTIONAL_DEPTH and not is_bad_news)
                count = int(min(max(usual, part.get("minItems", 0)), part.get("maxItems", _MAX_SIZE), _MAX_SIZE))
                return [self.value(element(part, at), name, depth + 1, index + at) for at in range(count)]
            case "integer" | "number" as kind:
                return _number(part, 0 if is_bad_news else 1 + index, whole=kind == "integer")
            case "boolean":
                return not is_bad_news
            case "null":
                return None
        text = f"stub {name} {index + 1}".ljust(int(min(part.get("minLength", 0), _MAX_SIZE)), "x")
        return text[-int(part["maxLength"]) :][: int(part["maxLength"])] if "maxLength" in part else text

    def _flattened(self, part: Json, depth: int) -> JsonObject:
        """Merges a schema with all of its `allOf` branches and the first of its alternatives."""
        part = self._schema.follow(part)
        if not isinstance(part, dict) or depth > 64:
            return {}
        merged = dict(part)
        for branch in [*part.get("allOf", [])[:8], *part.get("anyOf", [])[:1], *part.get("oneOf", [])[:1]]:
            self._values_left -= 1
            other = self._flattened(branch, depth + 8) if self._values_left > 0 else {}
            fields = merged.get("properties", {}) | other.get("properties", {})
            required = [*merged.get("required", []), *other.get("required", [])]
            merged |= other | ({"properties": fields, "required": required} if fields or required else {})
        return merged


def _is_complaint(name: str, part: Json) -> bool:
    """Whether an optional field reports a problem and should be omitted, since empty text might not fit its schema."""
    return bool(_BAD_NEWS.search(name)) and not (
        isinstance(part, dict) and {"array", "boolean", "integer", "number"} & {*types_of(part)}
    )


def _number(part: JsonObject, preferred: int, *, whole: bool) -> float:
    above, below = part.get("exclusiveMinimum"), part.get("exclusiveMaximum")
    low, high = part.get("minimum", -math.inf), part.get("maximum", math.inf)
    step = part.get("multipleOf", 1)
    if above is not None and not isinstance(above, bool):
        low = max(low, math.nextafter(above, math.inf))
    if below is not None and not isinstance(below, bool):
        high = min(high, math.nextafter(below, -math.inf))
    target = min(max(preferred, low), high)
    for multiple in (math.ceil(target / step), math.floor(target / step)):
        if low <= (candidate := round(multiple * step, 10)) <= high:
            return int(candidate) if whole else float(candidate) if candidate % 1 else int(candidate)
    return float((low + high) / 2)
