"""Reads `export const meta = {...}` from the syntax tree."""

import json
from collections.abc import Callable

import quickjs
from tree_sitter import Node

from perdure.common.values import MAX_VALUE_DEPTH, Json, parse_json
from perdure.script.model import Meta, Phase, ScriptError

Fault = Callable[[str, Node], ScriptError]

_SCALARS = {"string", "number", "true", "false", "null", "regex"}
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
_GRANTS = ("network", "exec")


def parts_of(node: Node) -> list[Node]:
    return [child for child in node.named_children if not child.is_extra or child.is_error]


def meta_literal(statement: Node) -> Node | None:
    """The value in `export const meta = VALUE`, if that is what the statement is."""
    declaration = statement.child_by_field_name("declaration") if statement.type == "export_statement" else None
    if declaration is None or declaration.children[0].type != "const" or len(parts_of(declaration)) != 1:
        return None
    declarator = parts_of(declaration)[0]
    name = declarator.child_by_field_name("name")
    return declarator.child_by_field_name("value") if name is not None and name.text == b"meta" else None


def literal_value(node: Node, fault: Fault) -> Json:
    """QuickJS decodes the literal, once the tree has shown that it holds no code."""
    _check_literal(node, fault, depth=0)
    try:
        source = (node.text or b"").decode()
        return parse_json(quickjs.Context().eval(f"'use strict'; JSON.stringify({source})"))
    except quickjs.JSException as error:
        raise fault(str(error).partition("\n")[0], node) from None


def _check_literal(node: Node, fault: Fault, depth: int) -> None:
    if depth >= MAX_VALUE_DEPTH:
        raise fault(f"meta is nested more than {MAX_VALUE_DEPTH} levels deep. Flatten it.", node)
    parts = parts_of(node)
    match node.type:
        case kind if kind in _SCALARS or kind == "property_identifier":
            return
        case "unary_expression" if node.children[0].type == "-" and parts[0].type == "number":
            return
        case "template_string":
            parts = [part for part in parts if part.type == "template_substitution"]
        case "object" | "array" | "pair" | "parenthesized_expression":
            pass
        case kind:
            what = _NOT_LITERAL.get(kind, "code")
            raise fault(f"meta must be a pure literal, and this is {what}. Write the value out.", node)
    for part in parts:
        _check_literal(part, fault, depth + (node.type != "pair"))


def read_meta(node: Node, fault: Fault) -> Meta:
    fields = literal_value(node, fault)
    if not isinstance(fields, dict):
        raise fault("meta must be an object with a name and a description.", node)
    for required in ("name", "description"):
        if not (isinstance(fields.get(required), str) and fields[required]):
            raise fault(f"meta.{required} must be a string that is not empty. Add one.", node)
    needs = fields.get("needs") or []
    if not isinstance(needs, list) or any(need not in _GRANTS for need in needs):
        raise fault(f"meta.needs must be a list drawn from {json.dumps(_GRANTS)}.", node)
    phases = fields["phases"] if isinstance(fields.get("phases"), list) else []
    return Meta(
        name=fields["name"],
        description=fields["description"],
        when_to_use=_text(fields.get("whenToUse")),
        # Phases only shape the display, so a malformed one is passed over, as Claude Code does.
        phases=tuple(
            Phase(phase["title"], _text(phase.get("detail")))
            for phase in phases
            if isinstance(phase, dict) and _text(phase.get("title"))
        ),
        input_schema=fields.get("inputSchema"),
        output_schema=fields.get("outputSchema"),
        needs=tuple(needs),
    )


def _text(value: Json) -> str | None:
    return value if isinstance(value, str) else None
