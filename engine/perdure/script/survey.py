"""Collects the syntax nodes that the static checks need, in one walk of the tree.

A tree-sitter query would be shorter, but its time grows with the square of the tree's depth.
"""

from dataclasses import dataclass, field

from tree_sitter import Node

from perdure.script.literals import parts_of

_UNREPEATABLE = {(b"Date", b"now"), (b"Math", b"random")}
_DECLARING = {"variable_declarator", "function_declaration", "class_declaration"}


@dataclass
class Survey:
    """The nodes of a script that the static checks look at, by kind."""

    imports: list[Node] = field(default_factory=list)
    exports: list[Node] = field(default_factory=list)
    throws: list[Node] = field(default_factory=list)
    spreads: list[Node] = field(default_factory=list)
    """The spread elements in object literals."""
    children: list[Node] = field(default_factory=list)
    """The first arguments of `workflow()` calls that may be literals."""
    unrepeatable: list[Node] = field(default_factory=list)
    agent_options: list[Node] = field(default_factory=list)
    with_level: list[Node] = field(default_factory=list)
    """Objects that have a `reasoningLevel`, wherever they are."""
    declarations: list[Node] = field(default_factory=list)

    def note(self, node: Node) -> None:
        match node.type:
            case "import_statement" | "import":
                self.imports.append(node)
            case "meta_property" if (node.text or b"").startswith(b"import"):
                self.imports.append(node)
            case "export_statement":
                self.exports.append(node)
            case "throw_statement":
                self.throws.append(node)
            case kind if kind in _DECLARING:
                self.declarations.append(node)
            case "array_pattern" | "object_pattern":
                self.declarations += parts_of(node)[1:]
            case "object":
                self._note_object(node)
            case "call_expression":
                self._note_call(node)
            case "new_expression" if _word(node, "constructor") == b"Date" and not _arguments(node):
                self.unrepeatable.append(node)

    def _note_object(self, node: Node) -> None:
        parts = parts_of(node)
        self.spreads += [part for part in parts if part.type == "spread_element"]
        if any(_word(part, "key").strip(b"'\"") == b"reasoningLevel" for part in parts):
            self.with_level.append(node)

    def _note_call(self, call: Node) -> None:
        name, callee = _word(call, "function"), call.child_by_field_name("function")
        if name == b"workflow":
            first = _arguments(call)[:1]
            self.children += [node for node in first if node.type in ("string", "template_string", "object")]
        elif name == b"agent":
            self.agent_options += [node for node in _arguments(call)[1:2] if node.type == "object"]
        elif name == b"Date" or (callee and (_word(callee, "object"), _word(callee, "property")) in _UNREPEATABLE):
            self.unrepeatable.append(call)


def survey(root: Node) -> Survey:
    found, pending = Survey(), [root]
    while pending:
        found.note(node := pending.pop())
        pending += reversed(node.named_children)
    return found


def _word(node: Node, part: str) -> bytes:
    """Returns a child's text if it is a name or a string, or else empty bytes, since other nodes can be huge."""
    child = node.child_by_field_name(part)
    return child.text or b"" if child and child.type in ("identifier", "property_identifier", "string") else b""


def _arguments(call: Node) -> list[Node]:
    arguments = call.child_by_field_name("arguments")
    return parts_of(arguments) if arguments and arguments.type == "arguments" else []
