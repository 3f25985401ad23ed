"""Lays out any JSON value for reading in a terminal. All text is passed to Rich as Text, never as markup."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text

from perdure.cli.render.fitting import harmless, padded, wrapped
from perdure.common.values import Json, JsonObject, readable_json

_Path = tuple[str, ...]
"""The steps from the whole value to a part."""


class _Room(NamedTuple):
    lines: int
    items: int


_ROOM_BY_DEPTH = (_Room(200, 40), _Room(40, 25), _Room(8, 20), _Room(8, 10), _Room(3, 5))
_MOST_LINES = 250
"""A list or an object takes no further item once it has this many lines."""
_WIDEST_NAME, _NARROWEST, _PROSE, _GAP = 24, 24, 24, 2
_NAME_STYLE = "cyan"


def laid_out(value: Json, width: int, rest: Callable[[str], str] | None) -> list[Text]:
    """Returns the lines that show a value.

    `rest` returns the command that shows all of the part at a JSON pointer. Without it, nothing is cut.
    """
    return _Layout(rest).whole(value, max(width, _NARROWEST))


class _Layout:
    def __init__(self, rest: Callable[[str], str] | None) -> None:
        self._rest, self._cuts = rest, list[_Path]()

    def whole(self, value: Json, width: int) -> list[Text]:
        if not (isinstance(value, dict) and value):
            return [*self._value(value, width, ()), *self._hint()]
        lines, names, was_block = list[Text](), self._first(value, ()), False
        for name in names:
            field = [*self._field(value[name], _names_width(names), width, (name,)), *self._hint()]
            is_block = len(field) > 1
            lines += [*([Text()] if lines and (is_block or was_block) else []), *field]
            was_block = is_block
        return [*lines, *self._more(len(value) - len(names), ()), *self._hint()]

    def _value(self, value: Json, width: int, path: _Path) -> list[Text]:
        if not (isinstance(value, dict | list) and value):
            return self._text(_scalar(value), width, path)
        if width < _NARROWEST or (self._rest and len(path) >= len(_ROOM_BY_DEPTH)):
            return self._text(readable_json(value), width, path)
        if isinstance(value, dict):
            return self._fields(value, _names_width(self._first(value, path)), width, path)
        items = self._first(value, path)
        if all(isinstance(item, dict) for item in items) and (columns := _columns(items, width)):
            return self._table(value, columns, width, path)
        return self._each(value, path, lambda at, item: _under("- ", self._value(item, width - 2, (*path, str(at)))))

    def _text(self, text: str, width: int, path: _Path, most: int | None = None) -> list[Text]:
        lines, is_cut = wrapped(text, max(width, 8), (most or _room(path).lines) if self._rest else None)
        self._cuts += [path] * is_cut
        return [Text(line) for line in lines]

    def _fields(self, fields: JsonObject, names_width: int, width: int, path: _Path) -> list[Text]:
        return self._each(fields, path, lambda _, name: self._field(fields[name], names_width, width, (*path, name)))

    def _field(self, value: Json, names_width: int, width: int, path: _Path) -> list[Text]:
        """A value follows its name if there is room, and otherwise goes below it."""
        beside, is_nested = width - names_width - _GAP, isinstance(value, dict | list) and bool(value)
        if cell_len(name := _name(path[-1])) <= names_width and beside >= _NARROWEST:
            heading = Text.assemble((padded(name, names_width + _GAP), _NAME_STYLE))
            if (cell := _cell(value)) is not None and cell_len(cell) <= beside:
                return [heading.append(cell)]
            if not is_nested and len(path) > 1:
                return _under(heading, self._value(value, beside, path))
        headings = [Text.assemble((line.plain, _NAME_STYLE)) for line in self._text(name, width, path[:-1], most=3)]
        return [*headings, *_under("  ", self._value(value, width - 2, path))]

    def _table(self, rows: list[JsonObject], columns: dict[str, int], width: int, path: _Path) -> list[Text]:
        """The fields that have no column go below their row."""
        shown = self._first(rows, path)
        figures = {name for name in columns if all(type(row.get(name, 0)) in (int, float) for row in shown)}
        others = list({name for row in shown for name in row if name not in columns})

        def line(cells: Sequence[str]) -> str:
            pairs = zip(columns.items(), cells, strict=True)
            return (" " * _GAP).join(padded(cell, room, to_right=name in figures) for (name, room), cell in pairs)

        def row_lines(at: int, row: JsonObject) -> list[Text]:
            cells = line([_cell(row.get(name, "")) or "" for name in columns])
            below = {name: value for name, value in row.items() if name not in columns}
            fields = self._fields(below, _names_width(others), width - 2, (*path, str(at)))
            return [Text(cells, "bold" if others else ""), *_under("  ", fields)]

        return [Text(line([*map(_name, columns)]), _NAME_STYLE), *self._each(rows, path, row_lines)]

    def _each(self, items: Collection[Json], path: _Path, show: Callable[[int, Json], list[Text]]) -> list[Text]:
        lines, shown = list[Text](), 0
        for item in self._first(items, path):
            if self._rest and len(lines) >= _MOST_LINES:
                break
            lines += show(shown, item)
            shown += 1
        return [*lines, *self._more(len(items) - shown, path)]

    def _first(self, items: Collection[Json], path: _Path) -> list[Json]:
        return list(islice(items, _room(path).items if self._rest else None))

    def _more(self, count: int, path: _Path) -> list[Text]:
        self._cuts += [path] * (count > 0)
        return [Text(f"… and {count:,} more", "dim")] if count else []

    def _hint(self) -> list[Text]:
        """Names the command for the smallest part that holds every new cut. It is not wrapped, so it can be copied."""
        cuts, self._cuts = self._cuts, []
        if not (cuts and self._rest):
            return []
        shared = takewhile(lambda steps: len(set(steps)) == 1, zip(*cuts, strict=False))
        pointer = "".join("/" + steps[0].replace("~", "~0").replace("/", "~1") for steps in shared)
        return [Text(harmless(f"For all of it: {self._rest(pointer)}"), "dim")]


def _columns(rows: list[JsonObject], width: int) -> dict[str, int]:
    """Returns the width of each field that gets a column, or nothing if fewer than two would."""
    widths, prose, chosen = {}, set(), set()
    for name, count in Counter(name for row in rows for name in row).items():
        cells = [_cell(row[name]) for row in rows if name in row] if 2 * count >= len(rows) else [None]
        if None not in cells:
            widths[name] = max(cell_len(cell or "") for cell in (_name(name), *cells))
            if widths[name] > _PROSE and any(" " in (cell or "") for cell in cells):
                prose.add(name)
    for name in sorted(widths, key=lambda name: name in prose):  # sentences read well below a row, so they come last
        if widths[name] <= width:
            chosen.add(name)
            width -= widths[name] + _GAP
    return {name: room for name, room in widths.items() if name in chosen} if len(chosen) > 1 else {}


def _cell(value: Json) -> str | None:
    """Returns a value as one short line, or None if it has no such form."""
    if isinstance(value, list) and value:
        cells = [None if isinstance(item, dict | list) else _cell(item) for item in value[:13]]
        is_clear = len(value) <= 12 and all(cell and "," not in cell and " " not in cell for cell in cells)
        return ", ".join(filter(None, cells)) if is_clear or (len(value) == 1 and cells[0]) else None
    if isinstance(value, dict) and value:
        return None
    text = _scalar(value).strip("\n")
    return None if len(text) > 500 or "\n" in text or "\t" in text else harmless(text)


def _scalar(value: Json) -> str:
    if isinstance(value, dict | list):
        return "(none)"
    return value if isinstance(value, str) else json.dumps(value)


def _name(name: str) -> str:
    return harmless(name).replace("\n", "\\n").replace("\t", "\\t")


def _names_width(names: Sequence[str]) -> int:
    return max((size for name in names if (size := cell_len(_name(name))) <= _WIDEST_NAME), default=0)


def _room(path: _Path) -> _Room:
    return _ROOM_BY_DEPTH[min(len(path), len(_ROOM_BY_DEPTH) - 1)]


def _under(first: str | Text, lines: list[Text]) -> list[Text]:
    """Puts `first` before the first line, and indents the others as far."""
    indent = " " * cell_len(str(first))
    return [Text.assemble(indent if at else first, line) for at, line in enumerate(lines)]
