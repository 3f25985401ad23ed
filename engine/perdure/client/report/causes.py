"""Groups failures by cause. Messages that differ only in a file's name, a number or a hash have the same cause."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import groupby
from typing import TypeVar

from perdure.common.text import without_middle

T = TypeVar("T")

_COMPARED = 1000
_QUOTED = re.compile(r"""(?<!\w)(['"`])([^'"`\n]*)\1""")
_WORD = re.compile(r"""[^\s,;:()\[\]{}<>'"`=]+""")
_PARTICULAR = re.compile(r"[\d/\\]|\.\w|^[a-f]{7,}\.?$|^req_")


def grouped(items: Iterable[T], cause_of: Callable[[T], Hashable]) -> list[list[T]]:
    """Returns the items that have a cause, grouped by it, with the most common first."""
    groups = defaultdict(list)
    for item in items:
        if cause := cause_of(item):
            groups[cause].append(item)
    return sorted(groups.values(), key=len, reverse=True)


def pattern_of(message: str, unit: str | None) -> tuple[str, ...]:
    """Returns a message's words without its particulars, one of which may be the key of the unit that it is about."""
    text = without_middle(message, _COMPARED)
    # This catches `Makefile`, but a unit named `check` must not change "Its check fails".
    if unit and unit in text and not (unit.isalpha() and unit.islower()):
        text = re.sub(rf"(?<!\w){re.escape(unit)}(?!\w)", "0", text)
    text = _QUOTED.sub(lambda found: "0" if _PARTICULAR.search(found[2]) else found[0], text)
    words = ("*" if _PARTICULAR.search(word) else word.rstrip(".") for word in _WORD.findall(text))
    return tuple(word for word, _ in groupby(filter(None, words)))  # a list of files counts as one, however long
