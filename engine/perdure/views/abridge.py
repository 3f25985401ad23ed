"""Shortens a summary to a size limit, for receivers that have no room for all of it."""

from collections.abc import Iterator

from perdure.common.values import JsonObject, encode, to_plain
from perdure.model.summary import Summary

_LISTS = ("phases", "models", "questions", "branches", "trees", "failures", "problems")
_WORDY = (*_LISTS, "name", "reason", "error", "question")


def abridged(summary: Summary, most_bytes: int, **more: object) -> JsonObject:
    """Returns the summary and the fields in `more` within `most_bytes`. `totals` keeps each list's full length."""
    plain: JsonObject = to_plain(summary) | to_plain(more) | {"abridged": False}
    for name in ("result", "checkpoint"):
        if len(encode(plain[name])) > most_bytes // 2:
            plain |= {name: None, "abridged": True} | ({"result_omitted": True} if name == "result" else {})
    return next((each for each in _ever_shorter(plain) if len(encode(each)) <= most_bytes), None) or _bare(plain)


def _ever_shorter(plain: JsonObject) -> Iterator[JsonObject]:
    yield plain
    for items, characters in ((10, 2000), (3, 500), (1, 100)):
        cut: JsonObject = {name: _shortened(value, characters) for name, value in plain.items() if name in _WORDY}
        yield plain | cut | {name: cut[name][:items] for name in _LISTS} | {"abridged": True, "checkpoint": None}


def _shortened(value: object, characters: int) -> object:
    """Truncates a value's strings. A question's schema or default is kept or dropped whole, as a part would mislead."""
    if isinstance(value, dict):
        return {
            name: (part if len(encode(part)) <= characters else None)
            if name in ("schema", "default")
            else _shortened(part, characters)
            for name, part in value.items()
        }
    if isinstance(value, list | tuple):
        return [_shortened(item, characters) for item in value]
    return f"{value[:characters]}…" if isinstance(value, str) and len(value) > characters else value


def _bare(plain: JsonObject) -> JsonObject:
    kept = {name: value for name, value in plain.items() if name not in _LISTS and len(encode(value)) <= 1000}
    omitted = plain["result_omitted"] or "result" not in kept
    return dict.fromkeys(plain) | {name: [] for name in _LISTS} | kept | {"abridged": True, "result_omitted": omitted}
