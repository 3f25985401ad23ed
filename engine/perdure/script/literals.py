"""Reads literal values from a script's syntax tree without running any of its code."""

import quickjs
from tree_sitter import Node

from perdure.common.values import MAX_VALUE_DEPTH, Json, parse_json

_SCALARS = {"string", "number", "true", "false", "null", "regex", "property_identifier"}
_NOT_LITERAL = {
    "identifier": "a variable",
    "shorthand_property_identifier": "a variable",
    "undefined": "undefined",
    "call_expression": "a call",
    "spread_element": "a spread",
    "computed_property_name": "a computed key",
    "binary_expression": "concatenation or arithmetic",
    "template_substitution": "interpolation",
}


class NodeFault(Exception):
    """An error at a syntax node. It is converted to a ScriptError only if it will be shown to a person."""

    def __init__(self, message: str, node: Node) -> None:
        super().__init__(message)
        self.byte_offset = node.start_byte


def parts_of(node: Node) -> list[Node]:
    return [child for child in node.named_children if not child.is_extra or child.is_error]


def literal_value(node: Node) -> Json:
    """Checks that a node holds no code, then decodes it with QuickJS. Raises NodeFault."""
    _check_literal(node, depth=0)
    source = (node.text or b"").decode()
    if node.type in ("string", "template_string") and "\\" not in source:
        return source[1:-1]  # a script may have thousands of strings, and a context is slow to create
    try:
        return parse_json(quickjs.Context().eval(f"'use strict'; JSON.stringify({source})"))
    except quickjs.JSException as error:
        raise NodeFault(str(error).partition("\n")[0], node) from None


def _check_literal(node: Node, depth: int) -> None:
    if depth >= MAX_VALUE_DEPTH:
        raise NodeFault(f"meta is nested more than {MAX_VALUE_DEPTH} levels deep. Flatten it.", node)
    parts = parts_of(node)
    match node.type:
        case kind if kind in _SCALARS:
            return
        case "unary_expression" if node.children[0].type == "-" and parts[0].type == "number":
            return
        case "template_string":
            parts = [part for part in parts if part.type == "template_substitution"]
        case "object" | "array" | "pair" | "parenthesized_expression":
            pass
        case kind:
            what = _NOT_LITERAL.get(kind, "code")
            raise NodeFault(f"meta must be a pure literal, and this is {what}. Write the value out.", node)
    for part in parts:
        _check_literal(part, depth + (node.type != "pair"))
