"""Writes TypeScript declarations for the workflow's JSON, from the classes that read and write it."""

import dataclasses
import json
import types
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, NotRequired, Union, get_args, get_origin, get_type_hints, is_typeddict

from perdure.client.events import QuestionDict, RunEvent
from perdure.common.errors import ErrorCode
from perdure.model import names
from perdure.model.options import Options
from perdure.model.summary import Summary
from perdure.planning.requests import AS_TEXT, SOURCE_FIELDS

_SCALARS: dict[object, str] = {
    str: "string",
    int: "number",
    float: "number",
    bool: "boolean",
    type(None): "null",
    Any: "unknown",
    object: "unknown",
}

_HEAD = """\
// The JSON of the Temporal workflow {workflow}. Written by `perdure types`. Later releases may add fields.

/** The workflow, for `client.workflow.start<{workflow}>('{workflow}', ...)`. */
export type {workflow}<Args = unknown, Result = unknown> = (input: RunInput<Args>) => Promise<Summary<Result>>

/** The workflow's input: one script, its args, and the options of `perdure run` in snake_case. */
export type RunInput<Args = unknown> = ({sources}) & {{ args?: Args }} & RunOptions

/** The payload of each signal. */
export interface Signals {{
  pause: undefined
  unpause: {{ max_cost?: number | null }} | undefined
  skip: {{ call: number }}
  restart: {{ call: number }}
}}

/** The payload of the update `answer`, which returns the id of the question. */
export interface AnswerUpdate<Value = unknown> {{
  value: Value
  question?: number | null
}}

/** The type of the cause of a failure whose type is `Refused`. */
export type ErrorCode = {codes}

/** A line of `perdure history`. */
export type RunEvent = {events}
"""


def declarations() -> str:
    writer = _Writer()
    options = {name: hint | str if name in AS_TEXT else hint for name, hint in get_type_hints(Options).items()}
    del options["task_queue"]  # a Temporal client names the queue beside the input
    writer.interface("RunOptions", {name: writer.of(hint | None) for name, hint in options.items()}, optional=options)
    summary = get_type_hints(Summary) | {"questions": list[QuestionDict]}
    fields = {name: writer.of(hint) for name, hint in summary.items()} | {"result": "Result | null"}
    writer.interface("Summary<Result = unknown>", fields)
    sources = (
        "{ " + "; ".join(f"{name}: string" if name == given else f"{name}?: null" for name in SOURCE_FIELDS) + " }"
        for given in SOURCE_FIELDS
    )
    head = _HEAD.format(
        workflow=names.WORKFLOW, sources=" | ".join(sources), codes=writer.of(ErrorCode), events=writer.of(RunEvent)
    )
    return "\n".join([head, *writer.interfaces.values()])


class _Writer:
    def __init__(self) -> None:
        self.interfaces: dict[str, str] = {}

    def interface(self, name: str, fields: Mapping[str, str], optional: Collection[str] = ()) -> None:
        lines = "".join(f"  {field}{'?' * (field in optional)}: {kind}\n" for field, kind in fields.items())
        self.interfaces[name] = f"export interface {name} {{\n{lines}}}\n"

    def of(self, hint: Any) -> str:
        """Returns the TypeScript for a Python type, and declares the interfaces that it names."""
        origin, arguments = get_origin(hint), get_args(hint)
        if origin in (Annotated, NotRequired):
            return self.of(arguments[0])
        if origin in (Union, types.UnionType):
            return " | ".join(dict.fromkeys(map(self.of, arguments)))
        if origin is Literal:
            return " | ".join(map(json.dumps, arguments))
        if origin is tuple and arguments[-1] is not ...:
            return f"[{', '.join(map(self.of, arguments))}]"
        if origin in (list, tuple):
            return f"({item})[]" if "|" in (item := self.of(arguments[0])) else f"{item}[]"
        if origin in (dict, Mapping):
            return f"Record<string, {self.of(arguments[1])}>"
        if dataclasses.is_dataclass(hint) or is_typeddict(hint):
            fields = {field: self.of(kind) for field, kind in get_type_hints(hint).items()}
            name: str = hint.__name__
            self.interface(name, fields, getattr(hint, "__optional_keys__", ()))
            return name
        return _SCALARS[hint]
