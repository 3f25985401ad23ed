"""Overrides the JSON Schema keywords that differ in JavaScript, or that could keep a worker busy forever."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any

import regex
from jsonschema import FormatChecker, ValidationError, validators

from perdure.common.values import Json

_PATTERN_SECONDS = 1.0
_CHECK_SECONDS, _SECONDS_FOR_A_BYTE = 2.0, 1e-4
_MAX_UNROLLED = 100_000
_PATTERN_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]?|\{(\d{1,10})(?:,\d*)?\}|.", re.S)

_deadline: ContextVar[float] = ContextVar("deadline")
PATTERN_CHECKER = FormatChecker(formats=())


@cache
def as_in_javascript(draft: Any) -> Any:
    """Returns the draft's validator class with these keywords overridden. Use it inside `within_time`."""
    stock = draft.VALIDATORS

    def reference(*given: Any) -> Any:
        _check_time()  # a few `$ref`s can stand for billions of checks
        return stock["$ref"](*given)

    def additional_properties(validator: Any, rest: Json, value: Json, schema: Json) -> Any:
        if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
            matched = {key: True for key in value if any(_matches(pattern, key) for pattern in patterns)}
            schema = {"properties": schema.get("properties", {}) | matched}
        return stock["additionalProperties"](validator, rest, value, schema)

    keywords = {
        "$ref": reference,
        "additionalProperties": additional_properties,
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "multipleOf": _multiple_of,
        "uniqueItems": _unique_items,
    }
    return validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


@contextmanager
def within_time(value: Json) -> Iterator[None]:
    """Makes validation raise TimeoutError once it has used far more CPU than the value's size explains."""
    token = _deadline.set(time.thread_time() + _CHECK_SECONDS + _SECONDS_FOR_A_BYTE * len(json.dumps(value)))
    try:
        yield
    finally:
        _deadline.reset(token)


def _check_time() -> None:
    if time.thread_time() > _deadline.get():
        raise TimeoutError


@lru_cache(maxsize=256)
def _compiled(pattern: str) -> regex.Pattern[str]:
    """Compiles a JavaScript pattern, after rewriting the two forms that `regex` lacks."""
    respelled = re.sub(r"\\u\{([0-9a-fA-F]{1,6})\}", lambda found: f"\\U{found[1]:0>8}", pattern)
    respelled = respelled.replace("[^]", r"[\s\S]")
    if _is_too_long_unrolled(respelled):
        raise regex.error(f"its repeats come to more than the limit of {_MAX_UNROLLED:,} characters. Use minLength")
    return regex.compile(respelled)


def _is_too_long_unrolled(pattern: str) -> bool:
    """Whether nested repeats would take too much memory. `regex` compiles a{1000} as a thousand copies of a."""
    length = last = 0
    groups: list[int] = []
    for token in _PATTERN_TOKEN.finditer(pattern):
        if token[1]:
            length += last * max(int(token[1]) - 1, 0)
        elif token[0] == "(":
            groups.append(length)
        elif token[0] == ")" and groups:
            last = length - groups.pop()
        else:
            length, last = length + 1, 1
        if length > _MAX_UNROLLED:
            return True
    return False


@PATTERN_CHECKER.checks("regex", raises=(regex.error, RecursionError))
def _compiles(pattern: object) -> bool:
    return not isinstance(pattern, str) or bool(_compiled(pattern))


def _matches(pattern: str, text: str) -> bool:
    _check_time()
    return _compiled(pattern).search(text, timeout=_PATTERN_SECONDS) is not None


def _pattern(_validator: Any, pattern: str, value: Json, _schema: Json) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: Json, value: Json, _schema: Json) -> Iterator[ValidationError]:
    for pattern, part in patterns.items() if isinstance(value, dict) else ():
        for key in value:
            if _matches(pattern, key):
                yield from validator.descend(value[key], part, path=key, schema_path=pattern)


def _multiple_of(validator: Any, step: float, value: Json, _schema: Json) -> Iterator[ValidationError]:
    if validator.is_type(value, "number"):
        quotient = Decimal(repr(value)) / Decimal(repr(step))
        if quotient != quotient.to_integral_value():
            yield ValidationError(f"{value!r} is not a multiple of {step!r}")


def _unique_items(_validator: Any, unique: bool, value: Json, _schema: Json) -> Iterator[ValidationError]:
    if unique and isinstance(value, list):
        items = json.loads(json.dumps(value), parse_int=float)  # in JavaScript, 1 and 1.0 are one number
        if len({json.dumps(item, sort_keys=True) for item in items}) < len(items):
            yield ValidationError("the items are not unique")
