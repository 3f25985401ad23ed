"""Durations and token counts as people type them, such as 90m or 500k."""

import re

from perdure.common.errors import Refused

_TOKEN_UNITS = {"": 1, "k": 1_000, "m": 1_000_000}
_TIME_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


def seconds_in(setting: str, duration: str) -> float:
    return _quantity(setting, duration, _TIME_UNITS, "90m, 8h or 30d")


def tokens_in(setting: str, count: str) -> int:
    return round(_quantity(setting, count, _TOKEN_UNITS, "500k"))


def _quantity(setting: str, text: str, units: dict[str, int], example: str) -> float:
    found = re.fullmatch(r"\+?(\d[\d_]{0,15}(?:\.\d+)?)\s*([a-z]?)", text.strip().lower())
    if not found or found[2] not in units:
        raise Refused(f"{setting} {text!r} is not understood. Write it like {example}.")
    return float(found[1].replace("_", "")) * units[found[2]]
