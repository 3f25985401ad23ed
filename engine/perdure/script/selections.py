"""Finds the `provider`, `model` and `reasoningLevel` that a script gives as literals."""

from tree_sitter import Node

from perdure.script.literals import NodeFault, literal_value, parts_of
from perdure.script.locations import SourceLines
from perdure.script.parsed import Selection

_KEYS = ("provider", "model", "reasoningLevel")
_MAX_SELECTIONS = 200


def selections_in(lines: SourceLines, options: list[Node], elsewhere: list[Node]) -> tuple[Selection, ...]:
    """Returns the distinct model selections in a script.

    `options` are the objects passed directly to agent(). An object in `elsewhere` counts only if it has all three keys.
    """
    found: dict[tuple[object, ...], Selection] = {}
    passed = set(options)
    for node in sorted({*options, *elsewhere}, key=lambda node: node.start_byte):
        values, is_open = _fields(node)
        is_missing = any(key not in values for key in _KEYS)
        if (is_missing and node not in passed) or not {"provider", "reasoningLevel"} & values.keys():
            continue
        written = values.get("provider"), values.get("model"), values.get("reasoningLevel"), is_missing and not is_open
        if written not in found and len(found) < _MAX_SELECTIONS:
            found[written] = Selection(lines.at(node.start_byte), *written)
    return tuple(found.values())


def _fields(node: Node) -> tuple[dict[str, str | None], bool]:
    """Returns an object's selection fields, and whether a spread or a computed key may add more."""
    values: dict[str, str | None] = {}
    is_open = False
    for part in parts_of(node):
        key, value = part.child_by_field_name("key") or part, part.child_by_field_name("value")
        if key.type in ("spread_element", "computed_property_name"):
            values, is_open = dict.fromkeys(values), True  # it may replace what came before
        elif (
            key.type != "method_definition"
            and (name := (key.text or b"").decode().strip("'\"")) in _KEYS
            and not _is_absent(value)
        ):
            values[name] = _text(value)
    return values, is_open


def _is_absent(value: Node | None) -> bool:
    return value is not None and value.type in ("null", "undefined")


def _text(value: Node | None) -> str | None:
    if value is None or value.type not in ("string", "template_string"):
        return None
    try:
        return str(literal_value(value))
    except NodeFault:
        return None
