"""Structured output: the tool by which an agent returns a value that fits the script's schema."""

import copy
import json
from functools import lru_cache

from perdure.agent.prompts import prompt
from perdure.agent.toolbox import NOT_AT_THE_TOP
from perdure.common.values import Json, JsonObject
from perdure.model.calls import CallFailed
from perdure.script.schema import InvalidSchema, Schema, subschemas

OUTPUT_TOOL = "StructuredOutput"


class StructuredOutput:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        root = schema.document
        self._is_wrapped = (
            not isinstance(root, dict) or root.get("type") != "object" or bool(NOT_AT_THE_TOP & root.keys())
        )

    @property
    def definition(self) -> JsonObject:
        shown = _wrapped(self.schema.document) if self._is_wrapped else self.schema.document
        return {"name": OUTPUT_TOOL, "description": prompt("structured_output"), "input_schema": shown}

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
        if self._is_wrapped and "value" not in given:
            return None, 'it must be given as {"value": ...}'
        value = self.schema.coerce(given["value"] if self._is_wrapped else given)
        return value, self.schema.faults(value)


def structured_output(document: Json) -> StructuredOutput:
    """Returns the output tool for a schema. Raises CallFailed if the schema is invalid."""
    return _checked(json.dumps(document))


@lru_cache(maxsize=256)
def _checked(document_json: str) -> StructuredOutput:
    try:
        return StructuredOutput(Schema(json.loads(document_json)))
    except InvalidSchema as error:
        raise CallFailed("invalid_schema", f"The schema is not valid: {error}") from None


def _wrapped(document: Json) -> JsonObject:
    inner = copy.deepcopy(document)
    for part in subschemas(inner):
        if isinstance(reference := part.get("$ref"), str) and (reference == "#" or reference.startswith("#/")):
            part["$ref"] = "#/properties/value" + reference[1:]
    return {"type": "object", "properties": {"value": inner}, "required": ["value"]}
