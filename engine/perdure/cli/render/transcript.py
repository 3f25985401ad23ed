"""Formats one call's transcript for `show` and `watch`."""

import textwrap
from collections.abc import Iterator
from typing import Literal

from perdure.client import CallDetail
from perdure.common.text import counted, one_line, without_middle
from perdure.common.values import Json, readable_json
from perdure.views.wording import cost_of, duration

Role = Literal["heading", "text", "tool", "output", "note", "error"]
_LONGEST_TEXT, _LONGEST_OUTPUT = 20_000, 1200


def heading_of(detail: CallDetail) -> str:
    call = detail.info
    facts = [
        f"reused from {detail.reused_from or 'an earlier run'}" if call.reused else call.status,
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
    if detail.prompt is not None:
        yield "heading", {"exec": "\nCommand", "ask": "\nQuestion"}.get(call.kind, "\nPrompt")
        yield "text", body(detail.prompt)
    elif call.status == "queued":
        yield "note", "\nIt has not begun."
    for number, turn in enumerate(detail.turns, 1):
        for note in turn.notes:
            yield "note", body(note, _LONGEST_OUTPUT)
        yield "heading", f"\nTurn {number} · {counted(turn.usage.output_tokens, 'output token')}, {cost_of(turn.usage)}"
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
        yield "heading", "\nResult"
        yield "text", body(detail.result)
