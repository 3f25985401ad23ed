"""Runs every static check of a script. tree-sitter searches the code, and QuickJS decides if its syntax is valid."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser

from perdure.common.errors import Refused, refusing_as
from perdure.common.text import HIDDEN_CHARACTER, byte_size, plain_newlines, read_text, size_in_words, well_formed
from perdure.script.agent_options import agent_types, option_names
from perdure.script.literals import NodeFault, literal_value, parts_of
from perdure.script.locations import BodyMap, SourceLines
from perdure.script.meta import meta_literal, read_meta
from perdure.script.parsed import MAX_SCRIPT_BYTES, Edit, Reference, Script, ScriptError, ScriptWarning
from perdure.script.selections import selections_in
from perdure.script.survey import Survey, survey
from perdure.script.vm import SPREAD_HOOK, THROW_HOOK, syntax_error

INLINE_PATH = "<script>"
_JAVASCRIPT = Language(tree_sitter_javascript.language())
_LOOKS_TYPED = re.compile(
    r"\b(interface|enum|type)\s+\w+|\bas\s+\w|[\w)?]\s*:\s*([A-Z]\w*|string|number|boolean|any)\b"
)
_MAX_WARNINGS = 20
_MAX_VARIABLES = 10_000  # QuickJS compiles them in quadratic time, and cannot be interrupted meanwhile
_MAX_CHILDREN = 100  # each is looked up before the run starts; any more are loaded when they are called


def load_script(path: Path) -> Script:
    with refusing_as("invalid_script" if os.path.exists(path) else "no_such_script"):
        return parse_script(read_text(path, max_bytes=MAX_SCRIPT_BYTES), str(path))


def parse_script(text: str, path: str = INLINE_PATH) -> Script:
    """Parses and checks a script. Raises Refused, or its subclass ScriptError if the error has a location."""
    if byte_size(text) > MAX_SCRIPT_BYTES:
        limit = size_in_words(MAX_SCRIPT_BYTES)
        raise Refused(
            f"{path} is larger than the limit of {limit}. Pass its data as args instead.", code="invalid_script"
        )
    source = plain_newlines(well_formed(text.removeprefix("\ufeff")))
    lines = SourceLines(path, source)
    if hidden := HIDDEN_CHARACTER.search(source):
        code = ord(hidden[0])
        message = f"U+{code:04X} is a hidden control character. Remove it, or write it as \\u{code:04x}."
        raise ScriptError(message, lines.at(byte_size(source[: hidden.start()])))
    try:
        return _checked(path, source, lines)
    except NodeFault as fault:
        raise ScriptError(str(fault), lines.at(fault.byte_offset)) from None


def _checked(path: str, source: str, lines: SourceLines) -> Script:
    root = Parser(_JAVASCRIPT).parse(source.encode()).root_node
    header, literal = _header(root)
    found = survey(root)
    if imports := found.imports:
        raise NodeFault("A script cannot import. Put the code in the script, or call it with workflow().", imports[0])
    if exports := [node for node in found.exports if node != header]:
        raise NodeFault("A script exports only meta. Remove this export, and return the result.", exports[0])
    if len(found.declarations) > _MAX_VARIABLES:
        message = (
            f"The script passes its limit of {_MAX_VARIABLES:,} variables here. Keep data in an array, or in args."
        )
        raise NodeFault(message, found.declarations[_MAX_VARIABLES])

    script = Script(path, source, read_meta(literal), _edits(source, header, found))
    _check_syntax(script)
    _check_schemas(script, literal)
    selections = selections_in(lines, found.agent_options, found.with_level)
    return replace(
        script,
        children=_children(found),
        warnings=_warnings(lines, found),
        selections=selections,
        option_names=option_names(found.agent_options),
        agent_types=agent_types(found.agent_options),
    )


def _header(root: Node) -> tuple[Node, Node]:
    first = next((node for node in parts_of(root) if node.type != "hash_bang_line"), root)
    if first.has_error and (first.text or b"").startswith(b"export"):
        while not first.is_error and (damaged := [child for child in first.children if child.has_error]):
            first = damaged[0]
        raise NodeFault("SyntaxError in meta. Check its commas, quotes and brackets; TypeScript is not allowed.", first)
    if (literal := meta_literal(first)) is None:
        raise NodeFault("A script must begin with: export const meta = { name: '...', description: '...' }", first)
    return first, literal


def _edits(source: str, header: Node, found: Survey) -> tuple[Edit, ...]:
    blank = re.sub(rb"[^\n]", b" ", source.encode()[: header.end_byte]).decode()
    edits = [Edit(0, header.end_byte, blank)]
    for statements, hook in ((found.throws, THROW_HOOK), (found.spreads, SPREAD_HOOK)):
        for statement in statements:
            if not statement.has_error:
                operand = parts_of(statement)[0]
                edits += [Edit(operand.start_byte, 0, f" {hook}(("), Edit(operand.end_byte, 0, "))")]
    return tuple(sorted(edits, key=lambda edit: edit.offset))


def _check_syntax(script: Script) -> None:
    if error := syntax_error(script.body()):
        message, line, column = error
        location = BodyMap(script).locate(line, column)
        if message.startswith("RangeError"):
            message = "The code is nested too deeply to be read. Flatten it."
        elif _LOOKS_TYPED.search(location.source_line):
            message += ". A script is plain JavaScript: remove any TypeScript."
        raise ScriptError(message, location)


def _check_schemas(script: Script, literal: Node) -> None:
    for name, schema in (("inputSchema", script.meta.input_schema), ("outputSchema", script.meta.output_schema)):
        if schema is not None:
            from perdure.script.schema import InvalidSchema, Schema  # slow to import, and seldom needed here

            try:
                Schema(schema)
            except InvalidSchema as error:
                raise NodeFault(f"meta.{name} is not valid: {error}", literal) from None


def _children(found: Survey) -> tuple[Reference, ...]:
    references: dict[Reference, None] = {}
    for node in found.children:
        with suppress(NodeFault):  # computed, so it is loaded when the call is made
            if reference := Reference.from_argument(literal_value(node)):
                references[reference] = None
        if len(references) == _MAX_CHILDREN:
            break
    return tuple(references)


def _warnings(lines: SourceLines, found: Survey) -> tuple[ScriptWarning, ...]:
    message = "The clock and Math.random() throw, because a run must replay. Pass the value in args."
    return tuple(ScriptWarning(message, lines.at(node.start_byte)) for node in found.unrepeatable[:_MAX_WARNINGS])
