"""Reads `export const meta = {...}` from the syntax tree."""

import json

from tree_sitter import Node

from perdure.common.values import Json
from perdure.script.literals import NodeFault, literal_value, parts_of
from perdure.script.parsed import Meta, Phase

_GRANTS = ("network", "exec")


def meta_literal(statement: Node) -> Node | None:
    """Returns the value in `export const meta = VALUE`, or None for any other statement."""
    declaration = statement.child_by_field_name("declaration") if statement.type == "export_statement" else None
    if declaration is None or declaration.children[0].type != "const" or len(parts_of(declaration)) != 1:
        return None
    declarator = parts_of(declaration)[0]
    name = declarator.child_by_field_name("name")
    return declarator.child_by_field_name("value") if name is not None and name.text == b"meta" else None


def read_meta(node: Node) -> Meta:
    if node.type != "object" and (node.text or b"").startswith(b"{"):
        raise NodeFault("meta runs on into the code after it. Put a semicolon after its closing brace.", node)
    fields = literal_value(node)
    if not isinstance(fields, dict):
        raise NodeFault("meta must be an object with a name and a description.", node)
    for required in ("name", "description"):
        if not (isinstance(fields.get(required), str) and fields[required]):
            raise NodeFault(f"meta.{required} must be a string that is not empty. Add one.", node)
    needs = fields.get("needs") or []
    if not isinstance(needs, list) or any(need not in _GRANTS for need in needs):
        raise NodeFault(f"meta.needs must be a list drawn from {json.dumps(_GRANTS)}.", node)
    phases = fields["phases"] if isinstance(fields.get("phases"), list) else []
    return Meta(
        name=fields["name"],
        description=fields["description"],
        when_to_use=_text(fields.get("whenToUse")),
        # Phases only affect the display, so a malformed one is ignored, as it is in Claude Code.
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
