"""Every static check of a script. tree-sitter finds things in it; QuickJS has the last word on its syntax."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser, Query, QueryCursor

from perdure.common.errors import Refused
from perdure.common.text import HIDDEN_CHARACTER, byte_size, read_text, size_in_words, well_formed
from perdure.script.meta import Fault, literal_value, meta_literal, parts_of, read_meta
from perdure.script.model import MAX_SCRIPT_BYTES, Edit, Notice, Reference, Script, ScriptError, location_at
from perdure.script.selections import selections_in
from perdure.script.vm import SPREAD_HOOK, THROW_HOOK, syntax_error

INLINE_PATH = "<script>"
_JAVASCRIPT = Language(tree_sitter_javascript.language())
_LOOKS_TYPED = re.compile(
    r"\b(interface|enum|type)\s+\w+|\bas\s+\w|[\w)?]\s*:\s*([A-Z]\w*|string|number|boolean|any)\b"
)
_MAX_WARNINGS = 20


def load_script(path: Path) -> Script:
    return parse_script(read_text(path, max_bytes=MAX_SCRIPT_BYTES), str(path))


def parse_script(text: str, path: str = INLINE_PATH) -> Script:
    """Raises Refused, or its ScriptError where the fault has a place."""
    if byte_size(text) > MAX_SCRIPT_BYTES:
        limit = size_in_words(MAX_SCRIPT_BYTES)
        raise Refused(f"{path} is larger than the limit of {limit}. Pass its data as args instead.")
    source = re.sub(r"\r\n?", "\n", well_formed(text.removeprefix("\ufeff")))
    if hidden := HIDDEN_CHARACTER.search(source):
        code = ord(hidden[0])
        message = f"U+{code:04X} is a hidden control character. Remove it, or write it as \\u{code:04x}."
        raise ScriptError(message, location_at(path, source, byte_size(source[: hidden.start()])))

    def fault(message: str, node: Node) -> ScriptError:
        return ScriptError(message, location_at(path, source, node.start_byte))

    root = Parser(_JAVASCRIPT).parse(source.encode()).root_node
    header, literal = _header(root, fault)
    found = QueryCursor(_findings()).captures(root)
    for nodes in found.values():
        nodes.sort(key=lambda node: node.start_byte)
    if imports := found.get("import"):
        raise fault("A script cannot import. Put the code in the script, or call it with workflow().", imports[0])
    if exports := [node for node in found.get("export", []) if node != header]:
        raise fault("A script exports only meta. Remove this export, and return the result.", exports[0])

    script = Script(path, source, read_meta(literal, fault), _edits(source, header, found))
    _check_syntax(script)
    _check_schemas(script, literal, fault)
    selections = selections_in(script, found.get("agent_options", []), found.get("has_level", []), fault)
    return replace(script, children=_children(found, fault), warnings=_warnings(script, found), selections=selections)


@cache
def _findings() -> Query:
    return Query(_JAVASCRIPT, Path(__file__).with_name("findings.scm").read_text())


def _header(root: Node, fault: Fault) -> tuple[Node, Node]:
    first = next((node for node in parts_of(root) if node.type != "hash_bang_line"), root)
    if first.has_error and (first.text or b"").startswith(b"export"):
        while not first.is_error and (damaged := [child for child in first.children if child.has_error]):
            first = damaged[0]
        raise fault("SyntaxError in meta. Check its commas, quotes and brackets; TypeScript is not allowed.", first)
    if (literal := meta_literal(first)) is None:
        raise fault("A script must begin with: export const meta = { name: '...', description: '...' }", first)
    return first, literal


def _edits(source: str, header: Node, found: dict[str, list[Node]]) -> tuple[Edit, ...]:
    blank = re.sub(rb"[^\n]", b" ", source.encode()[: header.end_byte]).decode()
    edits = [Edit(0, header.end_byte, blank)]
    for capture, hook in (("thrown", THROW_HOOK), ("spread", SPREAD_HOOK)):
        for statement in found.get(capture, []):
            if not statement.has_error:
                operand = parts_of(statement)[0]
                edits += [Edit(operand.start_byte, 0, f" {hook}(("), Edit(operand.end_byte, 0, "))")]
    return tuple(sorted(edits, key=lambda edit: edit.offset))


def _check_syntax(script: Script) -> None:
    if error := syntax_error(script.body()):
        message, line, column = error
        location = script.locate(line, column)
        if _LOOKS_TYPED.search(location.source_line):
            message += ". A script is plain JavaScript: remove any TypeScript."
        raise ScriptError(message, location)


def _check_schemas(script: Script, literal: Node, fault: Fault) -> None:
    for name, schema in (("inputSchema", script.meta.input_schema), ("outputSchema", script.meta.output_schema)):
        if schema is not None:
            from perdure.script.schema import InvalidSchema, Schema  # slow to import, and seldom needed here

            try:
                Schema(schema)
            except InvalidSchema as error:
                raise fault(f"meta.{name} is not valid: {error}", literal) from None


def _children(found: dict[str, list[Node]], fault: Fault) -> tuple[Reference, ...]:
    references = []
    for node in found.get("child", []):
        try:
            references.append(Reference.from_argument(literal_value(node, fault)))
        except ScriptError:
            continue  # computed, so it is loaded when the call is made
    return tuple(dict.fromkeys(reference for reference in references if reference))


def _warnings(script: Script, found: dict[str, list[Node]]) -> tuple[Notice, ...]:
    message = "The clock and Math.random() throw, because a run must replay. Pass the value in args."
    uses = found.get("unrepeatable", []) + [node for node in found.get("new_date", []) if _has_no_arguments(node)]
    offsets = sorted(node.start_byte for node in uses)[:_MAX_WARNINGS]
    return tuple(Notice(message, location_at(script.path, script.source, offset)) for offset in offsets)


def _has_no_arguments(call: Node) -> bool:
    arguments = call.child_by_field_name("arguments")
    return arguments is None or not parts_of(arguments)
