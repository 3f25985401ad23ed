"""Formats one call's transcript for `show`, `watch` and the codec endpoint."""

import shlex
import textwrap
from collections.abc import Iterator
from typing import Literal

from perdure.common.text import counted, one_line, without_middle
from perdure.common.values import Json, JsonObject, readable_json
from perdure.views.detail import CallDetail
from perdure.views.wording import cost_of, duration

Role = Literal["heading", "text", "tool", "output", "note", "error"]
_LONGEST_TEXT, _LONGEST_OUTPUT = 20_000, 1200


def heading_of(detail: CallDetail) -> str:
    call = detail.info
    facts = [
        one_line(call.problem, 60) if call.problem else not call.reused and call.status,
        call.reused and f"reused from {detail.reused_from or 'an earlier run'}",
        call.unit and f"unit {one_line(call.unit, 60)}",
        call.phase and f"phase {one_line(call.phase, 60)}",
        one_line(call.model or call.kind, 60),
        f"queued {duration(call.queue_seconds)}",
        f"worked {duration(call.work_seconds)}",
        call.usage.requests and f"{counted(call.usage.output_tokens, 'output token')}, {cost_of(call.usage)}",
    ]
    return f"#{call.call} {one_line(call.label, 200)}\n" + " · ".join(fact for fact in facts if fact)


def passages_of(detail: CallDetail, *, whole: bool = False) -> Iterator[tuple[Role, str]]:
    def body(value: Json, longest: int = _LONGEST_TEXT, indent: str = "  ") -> str:
        text = value if isinstance(value, str) else readable_json(value, indent=2)
        return textwrap.indent((text if whole else without_middle(text, longest)).rstrip(), indent)

    call = detail.info
    if call.why_live:
        yield "note", f"It runs live. {call.why_live}"
    if earlier := detail.follows:
        yield "note", f"It continues the conversation of: perdure show {shlex.quote(earlier.run_id)} {earlier.call}"
    if detail.prompt is not None:
        yield (
            "heading",
            {"agent": "\nPrompt", "ask": "\nQuestion", "activity": "\nActivity"}.get(call.kind, "\nCommand"),
        )
        yield "text", body(detail.prompt)
    elif call.status == "queued":
        yield "note", "\nIt has not begun."
    for number, turn in enumerate(detail.turns, 1):
        for note in turn.notes:
            yield "note", body(note, _LONGEST_OUTPUT)
        yield "heading", f"\nTurn {number} · {counted(turn.usage.output_tokens, 'output token')}, {cost_of(turn.usage)}"
        if turn.thinking:
            yield "note", body(turn.thinking)
        if turn.text.strip():
            yield "text", body("(the result, below)" if turn.text == detail.result else turn.text)
        for tool in turn.tools:
            yield "tool", body(f"{tool.name} {readable_json(tool.input)}", _LONGEST_OUTPUT)
            output = "(no result)" if tool.result is None else tool.result
            yield "error" if tool.is_error else "output", body(output, _LONGEST_OUTPUT, "    ")
    for note in detail.notes:
        yield "note", body(note, _LONGEST_OUTPUT)
    if call.failure:
        yield "heading", f"\nFailure · {call.failure.code}"
        yield "error", body(call.failure.message)
    elif call.status == "succeeded":
        yield ("error", f"\nResult · {call.problem}") if call.problem else ("heading", "\nResult")
        is_record = call.kind != "agent" and detail.result and isinstance(detail.result, dict)
        yield "text", body("\n".join(_fields(detail.result)) if is_record else detail.result)


def _fields(record: JsonObject) -> Iterator[str]:
    """Yields a record's fields, with text such as a command's output or a patch on lines of its own."""
    for name, value in record.items():
        match value:
            case str() if "\n" in value:
                block = value.rstrip("\n")
            case dict() if value:
                block = "\n".join(_fields(value))
            case [_, *_]:
                block = "\n".join(map(readable_json, value))
            case _:
                yield f"{name}: {readable_json(value)}"
                continue
        yield f"{name}:\n{textwrap.indent(block, '  ')}"
