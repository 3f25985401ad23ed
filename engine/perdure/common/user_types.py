"""Converts between a program's own types and JSON values. Pydantic is imported only for a type that comes from it."""

import dataclasses
import json
import os
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any, get_args, get_origin

import msgspec

from perdure.common.errors import ErrorCode, Refused
from perdure.common.values import Json, readable_json


def as_json(value: object, what: str, code: ErrorCode) -> Json:
    """Returns the value with its dataclasses, models, dates and the like as JSON. `what` names it in a refusal."""
    try:
        return json.loads(json.dumps(value, default=_one_level_plainer, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise Refused(f"{what} is not usable JSON: {error}.", code=code) from None


def _one_level_plainer(value: Any) -> object:
    if isinstance(value, type):
        raise TypeError(f"{value.__name__} is a class. Give an instance of it")
    if hasattr(value, "__pydantic_serializer__"):
        if hasattr(value, "model_dump"):
            return value.model_dump(mode="json", by_alias=True)
        return value.__pydantic_serializer__.to_python(value, mode="json", by_alias=True)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, set | frozenset):  # a resume reuses calls only if the order is the same in every process
        return sorted(value, key=lambda item: json.dumps(item, default=_one_level_plainer))
    if isinstance(value, bytes | bytearray | memoryview):
        raise TypeError("it holds bytes. Decode them")
    return msgspec.to_builtins(value, enc_hook=_unknown)


def _unknown(value: object) -> object:
    raise TypeError(f"it holds an object of type {type(value).__name__}")


def validator_of(kind: Any) -> Callable[[Json], Any]:
    """Returns a function that makes a `kind` of a JSON value, or raises ValueError. Refuses a type that has none."""
    try:
        if _is_pydantic(kind):
            from pydantic import TypeAdapter

            adapter = TypeAdapter(kind)
            return lambda value: adapter.validate_json(readable_json(value))  # a strict model takes dates only as JSON
        if kind is not None and not isinstance(kind, type) and type(kind).__module__ == "builtins":
            raise TypeError("it is a value, and not a type")
        msgspec.json.Decoder(kind)
    except (TypeError, NameError, RuntimeError) as error:
        raise Refused(f"A result cannot be read as {name_of(kind)}: {error}", code="invalid_option") from None

    def validate(value: Json) -> Any:
        try:
            return msgspec.convert(value, kind, str_keys=True, dec_hook=_custom)
        except msgspec.ValidationError as error:
            raise ValueError(str(error)) from None

    return validate


def name_of(kind: object) -> str:
    return kind.__name__ if isinstance(kind, type) and get_origin(kind) is None else repr(kind)


def _is_pydantic(kind: object) -> bool:
    """Whether the type is or has as an argument a Pydantic model, or one of the constraints that only Pydantic checks."""
    packages = {str(getattr(each, "__module__", "")).partition(".")[0] for each in (kind, type(kind))}
    is_own = hasattr(kind, "__pydantic_validator__") or bool(packages & {"pydantic", "annotated_types"})
    return is_own or any(map(_is_pydantic, get_args(kind)))


def _custom(kind: type, value: Json) -> object:
    """Makes a field of a type that msgspec does not know."""
    if _is_pydantic(kind):
        return validator_of(kind)(value)
    return kind(value) if isinstance(kind, type) and issubclass(kind, PurePath) else value
