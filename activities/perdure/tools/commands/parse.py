"""Finds the simple commands in a piece of bash, with tree-sitter.

The grammar differs from bash in places, without reporting an error. Where it is known to, the text is either repaired
or counted as unclear. Unclear text is also split at every operator, which finds too many commands rather than too few.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

MAX_PARSED_BYTES = 10_000
"""The parser's time grows with the square of some inputs, and it cannot be interrupted."""
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=")
_BASH = Language(tree_sitter_bash.language())
_MOST_REPAIRS = 4
_COMMANDS = ("command", "declaration_command", "unset_command")
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_ENDS_IN_A_COMMAND = ("list", "pipeline", "negated_command", "redirected_statement")
_NO_FILE = re.compile(r"\d*(<&?.*|>& ?(\d+-?|-)|&?>[>|]? ?/dev/(null|stdout|stderr))", re.S)
_SUBSTITUTION = re.compile(r"`|\$[(\[]|\$\{(?!\w+\})")
_PATTERN = re.compile(r"[*?\[]|\{[^{]*(,|\.\.)")
_ESCAPE = re.compile(r"\\(.)", re.S)


@dataclass(frozen=True)
class Word:
    text: str
    """The word without its quotes and escapes."""
    source: str
    is_computed: bool = False
    """Whether the shell may expand it to something else."""


@dataclass(frozen=True)
class Command:
    words: tuple[Word, ...]
    """Its words, beginning with any assignments."""
    input: str = ""
    """The text of its here-document or here-string."""

    @property
    def texts(self) -> list[str]:
        return [word.text for word in self.words]

    def __str__(self) -> str:
        return " ".join(word.source for word in self.words)


@dataclass
class Parsed:
    commands: list[Command] = field(default_factory=list)
    statements: list[str] = field(default_factory=list)
    """The source of each pipeline, and of each command with its redirections."""
    writes: list[str] = field(default_factory=list)
    """The redirections that write to a file."""
    variables: list[str] = field(default_factory=list)
    """The variables that are set for the rest of the script."""
    evaluated: list[str] = field(default_factory=list)
    """Constructs such as arithmetic, in which bash can run a command that is held in a value."""
    is_clear: bool = True

    def add_unclear(self, text: str) -> None:
        self.is_clear = False
        # A backslash continues a line unless it is in a comment, so both readings count.
        readings = text.replace("\\\n", "") + "\n" + text
        for piece in dict.fromkeys(re.split(r"[;&|()`\n]", re.sub(r"""["'\\]|(?<=[<>])&""", "", readings))):
            if words := re.sub(r"(?<!\d)\d*[<>]+\s*\S*", " ", piece).split():
                self.commands.append(Command(tuple(Word(word, word) for word in words)))


def parse(script: str) -> Parsed:
    found, source = Parsed(), script.encode(errors="replace")
    for _ in range(_MOST_REPAIRS if len(source) <= MAX_PARSED_BYTES else 0):
        root = Parser(_BASH).parse(source).root_node
        if root.has_error:
            break
        nodes = list(_descendants(root))
        parts = _parts_of_commands(nodes)
        if (repaired := _repaired(source, parts)) != source:
            source = repaired
            continue
        found.commands += map(_command, parts)
        for node in nodes:
            _note(node, source, found)
        if any(_is_misread(node, source) for node in nodes) or re.search(r"[\0\r\v\f]", script):
            break
        return found
    found.add_unclear(script)
    return found


def _descendants(root: Node) -> Iterator[Node]:
    waiting = [root]
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(node.named_children)


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _last_command(node: Node) -> Node:
    while node.type in _ENDS_IN_A_COMMAND:
        node = node.named_children[0 if node.type == "redirected_statement" else -1]
    return node


def _parts_of_commands(nodes: list[Node]) -> list[list[Node]]:
    """Returns each command's words and redirections, in order. The grammar hangs later ones on a whole list."""
    parts = {node.id: list(node.children) for node in nodes if node.type in _COMMANDS}
    for node in nodes:
        if node.type == "redirected_statement":
            parts.setdefault(_last_command(node).id, []).extend(c for c in node.children if c.type in _REDIRECTS)
    return [sorted(_with_arguments(each), key=lambda part: part.start_byte) for each in parts.values()]


def _with_arguments(parts: list[Node]) -> Iterator[Node]:
    """Adds the words that follow a redirection, which the grammar takes for a part of it."""
    for part in parts:
        if part.type != "comment":
            yield part
        if part.type == "file_redirect":
            yield from part.children_by_field_name("destination")[len(_target(part)) :]
        elif part.type == "heredoc_redirect":
            yield from part.children_by_field_name("argument")
            yield from _with_arguments(part.children_by_field_name("redirect"))


def _target(redirect: Node) -> list[Node]:
    closes = any(child.type in (">&-", "<&-") for child in redirect.children)
    return [] if closes else redirect.children_by_field_name("destination")[:1]


def _end(part: Node) -> int:
    """Returns where a word ends, or a redirection without what the grammar has added to it."""
    if part.type == "heredoc_redirect":
        return next(child.end_byte for child in part.children if child.type == "heredoc_start")
    if part.type == "file_redirect":
        return max(child.end_byte for child in (*_target(part), *(c for c in part.children if not c.is_named)))
    return part.end_byte


def _repaired(source: bytes, commands: list[list[Node]]) -> bytes:
    """Ends a command that the grammar has run on into the next line, and joins a word that is continued there."""
    edits = []
    for before, after in (pair for parts in commands for pair in pairwise(parts)):
        start = _end(before)
        gap = source[start : after.start_byte + (source[after.start_byte] == ord("\n"))]
        if b"\n" in (bare := gap.replace(b"\\\n", b"")):
            edits.append((start, start, b";"))
        elif gap and not bare:
            edits.append((start, after.start_byte, b""))
    for start, end, replacement in sorted(edits, reverse=True):
        source = source[:start] + replacement + source[end:]
    return source


def _command(parts: list[Node]) -> Command:
    fed = [child for part in parts if part.type in _REDIRECTS[1:] for child in part.named_children]
    given = [_word(node).text for node in fed if node.type in ("heredoc_body", "string", "raw_string")]
    return Command(tuple(_word(part) for part in parts if part.type not in _REDIRECTS), "\n".join(given))


def _word(node: Node) -> Word:
    source = _text(node)
    match node.type:
        case "command_name" | "concatenation" | "variable_assignment":
            pieces = [_word(child) for child in node.children]
            unquoted = "".join(_text(child) for child in node.children if child.type in ("word", "number"))
            is_computed = any(piece.is_computed for piece in pieces) or _is_pattern(unquoted)
            return Word("".join(piece.text for piece in pieces), source, is_computed)
        case "word" | "number" | "variable_name" if not node.children:
            return Word(_ESCAPE.sub(r"\1", source), source, _is_pattern(source))
        case "raw_string":
            return Word(source[1:-1], source)
        case "string":
            text = re.sub(r'\\\n|\\([$`"\\])', r"\1", source[1:-1])
            return Word(text, source, any(child.type != "string_content" for child in node.named_children))
        case "ansi_c_string":
            return Word(source[2:-1], source, "\\" in source)
    return Word(source, source, node.is_named or source == "$")


def _is_pattern(unquoted: str) -> bool:
    return _PATTERN.search(_ESCAPE.sub("", unquoted)) is not None


def _note(node: Node, source: bytes, found: Parsed) -> None:
    """Records what a node does besides running a simple command."""
    match node.type:
        case "pipeline":
            found.statements.append(_text(node))
        case "redirected_statement":
            found.statements.append(source[_last_command(node).start_byte : node.end_byte].decode(errors="replace"))
        case "file_redirect":
            if not _NO_FILE.fullmatch(text := source[node.start_byte : _end(node)].decode(errors="replace")):
                found.writes.append(text)
        case "for_statement":
            found.variables += map(_text, node.children_by_field_name("variable"))
        case "expansion" if re.fullmatch(r"\$\{\w+((:?-|##?|%%?)[\w./*-]*)?\}", _text(node)):
            pass
        case "test_command" if re.fullmatch(r"""\[\[? (! )?-[defnsxz] "?[\w./$-]+"? \]\]?""", _text(node)):
            pass
        case "compound_statement" if not _text(node).startswith("(("):
            pass
        case "expansion" | "test_command" | "compound_statement" | "arithmetic_expansion" | "c_style_for_statement":
            found.evaluated.append(_text(node))
        case "function_definition" | "subscript" | "array":
            found.evaluated.append(_text(node))
        case "heredoc_redirect" if not re.search(r"""['"\\]""", _text(_child(node, "heredoc_start"))):
            _note_missed_substitutions(_child(node, "heredoc_body"), source, found)
        case "word" | "regex" | "extglob_pattern" | "string_content":
            _note_missed_substitutions(node, source, found)
    if node.type != "command":
        assignments = (child for child in node.named_children if child.type == "variable_assignment")
        found.variables += (_text(each).partition("=")[0] for each in assignments)


def _child(node: Node, kind: str) -> Node:
    return next((child for child in node.children if child.type == kind), node)


def _note_missed_substitutions(node: Node, source: bytes, found: Parsed) -> None:
    seen = [child for child in node.named_children if child.type != "heredoc_content"]
    starts, ends = [node.start_byte, *(c.end_byte for c in seen)], [*(c.start_byte for c in seen), node.end_byte]
    text = " ".join(source[start:end].decode(errors="replace") for start, end in zip(starts, ends, strict=True))
    if missed := _SUBSTITUTION.search(_ESCAPE.sub("  ", text := text.replace("\\\n", ""))):
        found.add_unclear(text[missed.start() :])


def _is_misread(node: Node, source: bytes) -> bool:
    match node.type:
        case "comment":  # after an escaped space, bash sees no comment
            before = source[max(node.start_byte - 2, 0) : node.start_byte]
            return before[:1] == b"\\" or before[-1:] not in b" \t\n;&|("
        case "command_substitution" if (text := _text(node).lstrip("$ ")).startswith("`"):
            return "`" in text[1:-1] or "\\" in text
        case "word":
            return re.search(r"[\s;&|<>]", _ESCAPE.sub("", _text(node))) is not None
        case "heredoc_redirect":  # the grammar also ends one at a line that only resembles its delimiter
            start, end = _child(node, "heredoc_start"), _child(node, "heredoc_end")
            delimiter = re.sub(rb"""['"\\]""", b"", start.text or b"")
            indent = rb"\t*" if _child(node, "<<-") != node else b""
            line = re.compile(b"^%s%s$" % (indent, re.escape(delimiter)), re.M).search(source, start.end_byte)
            return line is None or line.end() != end.end_byte
    return False
