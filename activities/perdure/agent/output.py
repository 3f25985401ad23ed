"""Structured output: the tool by which an agent returns a value that fits the script's schema."""

import json
from functools import lru_cache

from perdure.agent.prompts import prompt
from perdure.common.values import Json, JsonObject
from perdure.model.calls import CallFailed
from perdure.script.schema import InvalidSchema, Schema, types_of
from perdure.tools.names import OUTPUT_TOOL
from perdure.tools.sendable import WRAPPER, is_plain_object, sendable


class StructuredOutput:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        # Stored preambles have any other root under `value`, so that name must stay.
        self._may_be_bare = is_plain_object(schema.document)
        self._shown = sendable(schema.document, None if self._may_be_bare else WRAPPER)

    @property
    def definition(self) -> JsonObject:
        return {"name": OUTPUT_TOOL, "description": prompt("structured_output"), "input_schema": self._shown.schema}

    @property
    def warnings(self) -> list[str]:
        unknown = ", ".join(self.schema.unknown_keywords[:10])
        return (
            [f"A schema has keywords that JSON Schema does not know, and they check nothing: {unknown}."]
            if unknown
            else []
        )

    def read(self, given: JsonObject) -> tuple[Json, str | None]:
        """Returns the value in the tool's input, and what is wrong with it or None."""
        if self._may_be_bare or WRAPPER in given:
            value = self.schema.coerce(self._shown.unwrapped(given) if self._may_be_bare else given[WRAPPER])
            faults = self.schema.faults(value)
        else:
            value = self.schema.coerce(given)
            faults = None if self._is_meant(value) else f'it must be given as {{"{WRAPPER}": ...}}'
        if faults and isinstance(value, dict) and len(value) == 1:
            [(key, inner)] = value.items()
            inner = self.schema.coerce(inner)
            # A property of the schema is no extra key, unless it comes twice.
            is_extra = not self._has_property(key) or (isinstance(inner, dict) and key in inner)
            if is_extra and self._is_meant(inner):
                return inner, None
        return value, faults

    def _has_property(self, name: str) -> bool:
        return any(name in part.get("properties", ()) for part in self.schema.roots)

    def _is_meant(self, value: Json) -> bool:
        """Whether a value found in the wrong place is valid, and not just because the schema says nothing of its type."""
        kinds = {kind for part in self.schema.roots for kind in types_of(part)}
        is_described = "object" in kinds if isinstance(value, dict) else bool(kinds - {"object", "null"})
        return is_described and self.schema.faults(value) is None


def structured_output(document: Json) -> StructuredOutput:
    """Returns the output tool for a schema. Raises CallFailed if the schema is invalid."""
    return _checked(json.dumps(document))


@lru_cache(maxsize=256)
def _checked(document_json: str) -> StructuredOutput:
    try:
        return StructuredOutput(Schema(json.loads(document_json)))
    except InvalidSchema as error:
        raise CallFailed("invalid_schema", f"The schema is not valid: {error}") from None
