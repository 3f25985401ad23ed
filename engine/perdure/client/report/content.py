"""Chooses the transcripts and patches that a full report holds. A plain report reads neither."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from perdure.client.report.excerpts import Excerpt, excerpt_of
from perdure.client.report.outline import Outline
from perdure.model.changes import Change
from perdure.store.database import Store
from perdure.store.details import call_details
from perdure.store.runs import RunRow
from perdure.views.roster import CallInfo

_FOR_CALLS, _FOR_PATCHES = 3_000_000, 3_000_000
_SMALLEST_SHARE, _LARGEST_SHARE = 20_000, 200_000
_CALLS_IN_A_QUERY = 200
_STRETCH_MARKUP = 25
_HEADERS = ("index ", "--- ", "+++ ")

Stretch = tuple[str, str]
"""Neighbouring lines of a patch that are of one kind, and that kind."""


@dataclass(frozen=True)
class Content:
    excerpts: dict[int, Excerpt] = field(default_factory=dict)
    patches: dict[Change, list[Stretch]] = field(default_factory=dict)


def longest_patch(count: int) -> int:
    """Returns the size at which to cut each patch, in a run that has about `count` of them."""
    return _share(_FOR_PATCHES, count)


async def read_content(store: Store, row: RunRow, outline: Outline) -> Content:
    return Content(await _excerpts(store, row, outline.urgent_calls), _patches(outline.urgent_changes))


async def _excerpts(store: Store, row: RunRow, calls: Sequence[CallInfo]) -> dict[int, Excerpt]:
    found, left = {}, _FOR_CALLS
    share = _share(left, sum(call.kind == "agent" for call in calls))
    for start in range(0, len(calls), _CALLS_IN_A_QUERY):
        numbers = [call.call for call in calls[start : start + _CALLS_IN_A_QUERY]]
        for detail in await store.read(call_details, row, numbers):
            found[detail.info.call] = excerpt = excerpt_of(detail, share)
            if (left := left - excerpt.size) <= 0:
                return found
    return found


def _patches(changes: Sequence[Change]) -> dict[Change, list[Stretch]]:
    found, left = {}, _FOR_PATCHES
    for change in changes:
        if change.patch is not None and left > 0:
            runs = groupby(_lines(change.patch), key=lambda line: line[0])
            found[change] = stretches = [(kind, "\n".join(text for _, text in lines)) for kind, lines in runs]
            left -= len(change.patch) + _STRETCH_MARKUP * len(stretches)
    return found


def _lines(patch: str) -> Iterator[Stretch]:
    """Yields each line with its kind. The headers that only repeat the file's name are dropped."""
    is_header = False
    for line in patch.removesuffix("\n").split("\n"):
        if line.startswith(("diff --git ", "@@")):
            is_header = line[0] == "d"
            yield ("file", _name_in(line)) if is_header else ("hunk", line)
        elif not is_header:
            yield {"+": "plus", "-": "minus"}.get(line[:1], "same"), line
        elif not line.startswith(_HEADERS):
            yield "hunk", line


def _name_in(header: str) -> str:
    names = header.removeprefix("diff --git ")
    name = names[2 : len(names) // 2]
    return name if names == f"a/{name} b/{name}" else names


def _share(total: int, count: int) -> int:
    return min(max(total // max(count, 1), _SMALLEST_SHARE), _LARGEST_SHARE)
