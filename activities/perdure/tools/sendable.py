"""Turns any schema into one that the API takes for a tool. The API refuses a whole request for one that it does not."""

import re
from dataclasses import dataclass

from perdure.common.values import Json, JsonObject
from perdure.script.schema import subschemas
from perdure.tools.translation import Translation

WRAPPER = "value"
_NOT_AT_THE_TOP = {"anyOf", "oneOf", "allOf"}
_TOP_LEVEL_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


@dataclass(frozen=True)
class Sendable:
    schema: JsonObject
    wrapper: str | None = None
    """The one property that holds the original, if that cannot be the root. The API has fewer rules below the root."""

    def unwrapped(self, given: JsonObject) -> Json:
        """Returns the value in a tool's input. It may come bare, from a call that was shown the original schema."""
        return given[self.wrapper] if self.wrapper and given.keys() == {self.wrapper} else given


def sendable(document: Json, wrapper: str | None = None) -> Sendable:
    """Returns the document itself if the API takes it. With a `wrapper`, it is always put under that property."""
    translation = Translation(document)
    root = translation.root
    if not wrapper and is_plain_object(root) and all(map(_TOP_LEVEL_NAME.fullmatch, root.get("properties", ()))):
        return Sendable(translation.placed_at() if translation.is_needed else document)
    wrapper = wrapper or _unused_name(root)
    inner = translation.placed_at("properties", wrapper)
    return Sendable({"type": "object", "properties": {wrapper: inner}, "required": [wrapper]}, wrapper)


def is_plain_object(root: Json) -> bool:
    return isinstance(root, dict) and root.get("type") == "object" and _NOT_AT_THE_TOP.isdisjoint(root)


def _unused_name(root: Json) -> str:
    """Returns a name that no property has, so that a wrapped value cannot be mistaken for a bare one."""
    used = {name for part in subschemas(root) for name in (*part.get("properties", ()), *part.get("required", ()))}
    return next(name for name in (WRAPPER, *(f"{WRAPPER}_{n}" for n in range(len(used)))) if name not in used)
