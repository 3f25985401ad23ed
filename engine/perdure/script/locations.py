"""Converts positions in a script's source, or in its edited body, to lines and columns that a person can find."""

from bisect import bisect_left, bisect_right
from itertools import accumulate

from perdure.script.parsed import Location, Script


class SourceLines:
    def __init__(self, path: str, source: str) -> None:
        self._path = path
        self._lines = source.encode().split(b"\n")
        self._starts = _starts_of(self._lines)

    def at(self, byte_offset: int) -> Location:
        index = min(bisect_right(self._starts, byte_offset), len(self._lines)) - 1
        before = self._lines[index][: byte_offset - self._starts[index]].decode(errors="ignore")
        return Location(self._path, index + 1, len(before) + 1, self._lines[index].decode())


class BodyMap:
    """Maps positions in the edited body to the source. It is built once per script, as thousands of items may throw."""

    def __init__(self, script: Script) -> None:
        self._source = SourceLines(script.path, script.source)
        self._end = len(script.source.rstrip().encode())
        self._starts = _starts_of(script.body().encode().split(b"\n"))
        self._edits = script.edits
        self._shifts = [0, *accumulate(len(edit.inserted) - edit.removed for edit in script.edits)]
        self._edits_in_body = [edit.offset + shift for edit, shift in zip(script.edits, self._shifts, strict=False)]

    def locate(self, line: int, byte_column: int) -> Location:
        if line >= len(self._starts):
            return self._source.at(self._end)
        offset = min(self._starts[line - 1] + byte_column, self._starts[line]) - 1
        if passed := bisect_left(self._edits_in_body, offset):
            offset = max(self._edits[passed - 1].offset, offset - self._shifts[passed])
        return self._source.at(offset)


def _starts_of(lines: list[bytes]) -> list[int]:
    """Returns the offset of each line, followed by the offset at which one more would start."""
    return [0, *accumulate(len(line) + 1 for line in lines)]
