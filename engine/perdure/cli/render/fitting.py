"""Fits untrusted text to a terminal's columns. Widths are in cells, of which some characters take two."""

import re

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from perdure.common.text import printable

# `printable` lets these through, and cannot change because runs replay it. They reorder or break a line.
_MARKS = re.compile("[\u061c\u200e\u200f\u2028\u2029]")
_WRAPPER = Console()


def harmless(text: str) -> str:
    return _MARKS.sub(lambda found: ascii(found[0])[1:-1], printable(text))


def wrapped(text: str, width: int, most: int | None = None) -> tuple[list[str], bool]:
    """Returns at most `most` lines, and whether the text was cut. The last line of a cut text ends in an ellipsis."""
    text = text.replace("\r\n", "\n").strip("\n").rstrip()
    start = text if most is None else text[: 2 * (most + 1) * width]  # wrapping megabytes is slow
    lines = [line.plain.rstrip() for line in Text(harmless(start)).wrap(_WRAPPER, width, tab_size=4)]
    if most is None or (len(lines) <= most and start == text):
        return lines, False
    *first, last = lines[:most]
    return [*first, start_of(f"{last} …", width)], True


def start_of(text: str, width: int) -> str:
    """Returns the text as one line, without its end if it is too wide."""
    line = Text(flat(text[: 4 * width]) + "…" * (len(text) > 4 * width))
    line.truncate(width, overflow="ellipsis")
    return line.plain


def end_of(label: str, width: int) -> str:
    """Returns a label as one line that keeps its end, where a file's name is, and its first word if there is room."""
    if cell_len(line := flat(label)) <= width:
        return line
    verb = f"{line.partition(' ')[0]} " if " " in line else ""
    if cell_len(f"{verb}…/{re.split('[ /]', line)[-1]}") > width or cell_len(verb) > width // 2:
        verb = ""
    line = line[-width:]
    while line and cell_len(f"{verb}…{line}") > width:
        line = line[1:]
    return f"{verb}…{line}"


def padded(text: str, width: int, *, to_right: bool = False) -> str:
    gap = " " * (width - cell_len(text))
    return gap + text if to_right else text + gap


def flat(text: str) -> str:
    return harmless(" ".join(text.split()))
