"""A run's labels, by which people find runs and total their cost."""

import re
from collections.abc import Iterable, Mapping

from perdure.common.errors import Refused
from perdure.common.values import encode

_MOST_LABELS, _LONGEST_VALUE = 16, 100
_MOST_BYTES = 2000  # a search attribute has room for 2 KB, escapes included


def as_pairs(labels: Mapping[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in labels.items()]


def from_pairs(pairs: Iterable[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for key, equals, value in (pair.partition("=") for pair in pairs):
        if not equals:
            raise Refused(f"--label {key!r} has no value. Write it as KEY=VALUE.")
        if labels.setdefault(key, value) != value:
            raise Refused(f"--label {key!r} is given two values. Give one.")
    return labels


def check_labels(labels: Mapping[str, str]) -> None:
    for key, value in labels.items():
        if not re.fullmatch(r"\w[\w./-]{0,62}", key, re.A):
            raise Refused(f"{key[:80]!r} cannot be a label's key. Use up to 63 letters, digits, dots and dashes.")
        if not (0 < len(value) <= _LONGEST_VALUE and value.isprintable()):
            raise Refused(f"The label {key} needs a value of 1 to {_LONGEST_VALUE} printable characters.")
    if len(labels) > _MOST_LABELS or len(encode(as_pairs(labels))) > _MOST_BYTES:
        raise Refused(f"A run has room for {_MOST_LABELS} labels, and {_MOST_BYTES:,} bytes of JSON. Leave some out.")
