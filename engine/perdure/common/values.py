"""JSON values, and the frozen dataclasses that travel as JSON."""

import hashlib
import json
import math
import os
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from perdure.common.text import byte_size, size_in_words, well_formed

if TYPE_CHECKING:
    from typing_extensions import TypeForm

Json = Any
JsonObject = dict[str, Any]
AnyPath = str | os.PathLike[str]
T = TypeVar("T")

MAX_VALUE_BYTES = 16 << 20
# Far below the interpreter's recursion limit, so that every library on the way can walk a value.
MAX_VALUE_DEPTH = 128
_COMPACT = json.JSONEncoder(separators=(",", ":"), check_circular=False)


def parse_json(text: str) -> Json:
    """Parses standard JSON. Raises ValueError if it is invalid or nested too deeply."""
    too_deep = ValueError(f"it is nested more than {MAX_VALUE_DEPTH} levels deep")
    try:
        value = json.loads(text, parse_constant=_finite, parse_float=_finite)
    except RecursionError:
        raise too_deep from None
    if depth_of(value) > MAX_VALUE_DEPTH:
        raise too_deep
    return value


def parse_value(text: str) -> Json:
    """Parses a value from a script. It will be recorded, so its size is limited too. Raises ValueError."""
    if byte_size(text) > MAX_VALUE_BYTES:
        raise ValueError(f"it is larger than the limit of {size_in_words(MAX_VALUE_BYTES)}")
    return parse_json(text)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a JSON number")
    return number


def depth_of(value: Json) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    return depth


def readable_json(value: Json, *, indent: int | None = None) -> str:
    """Returns JSON for a person or a model to read, with non-ASCII characters unescaped."""
    return well_formed(json.dumps(value, ensure_ascii=False, indent=indent))


def utf8_json(value: Json) -> bytes:
    """Returns what `readable_json` does, as compact UTF-8, and several times as fast."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return readable_json(value).encode()


def to_plain(value: object) -> Json:
    return msgspec.to_builtins(value)


def from_plain(plain: Json, kind: "TypeForm[T]") -> T:
    value: T = msgspec.convert(plain, kind, str_keys=True)
    return value


def encode(value: object) -> str:
    """Returns ASCII JSON, which carries NUL and lone surrogates without loss."""
    return _COMPACT.encode(to_plain(value))


def decode(text: str | bytes, kind: "TypeForm[T]") -> T:
    return from_plain(parse_quickly(text), kind)


def parse_quickly(text: str | bytes) -> Json:
    """Returns what `json.loads` does. msgspec is faster, but refuses lone surrogates."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError):
        return json.loads(text)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(to_plain(value), sort_keys=True).encode()).hexdigest()[:32]
