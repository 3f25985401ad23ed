"""Finds the names of the options, and the agent types, that a script gives to `agent()` as literals."""

from collections.abc import Iterator
from contextlib import suppress

from tree_sitter import Node

from perdure.script.literals import NodeFault, literal_value, parts_of

_MOST_FOUND = 200


def option_names(options: list[Node]) -> tuple[str, ...]:
    return _distinct(name for name, _ in _properties(options))


def agent_types(options: list[Node]) -> tuple[str, ...]:
    def literals() -> Iterator[str]:
        for name, value in _properties(options):
            if name == "agentType" and value and value.type in ("string", "template_string"):
                with suppress(NodeFault):
                    yield str(literal_value(value))

    return _distinct(literals())


def _properties(objects: list[Node]) -> Iterator[tuple[str, Node | None]]:
    for part in (part for node in objects for part in parts_of(node)):
        key = part.child_by_field_name("key") or part
        if key.type in ("property_identifier", "shorthand_property_identifier", "string"):
            yield (key.text or b"").decode().strip("'\""), part.child_by_field_name("value")


def _distinct(texts: Iterator[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text[:200] for text in texts))[:_MOST_FOUND]
