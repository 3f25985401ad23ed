"""Formats a run as Markdown for the Temporal UI. Text from scripts and models is quoted as code, so it stays text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from perdure.common.text import plain_newlines, printable, within_bytes
from perdure.common.values import JsonObject, readable_json
from perdure.model.calls import Call, Usage
from perdure.model.summary import CallCounts, IgnoredSignal, StartedCall, Summary
from perdure.model.units import UNFINISHED_STATES, UNIT_STATES, Unit
from perdure.script.parsed import Meta
from perdure.views.costs import next_ceiling, spending_of
from perdure.views.next_steps import unit_steps
from perdure.views.wording import NO_PHASE, cost_of, problems_of, units_of

ROLLED_OVER = "**continued**: The run has gone on in a later execution. Follow the link under Relationships."
MOST_BYTES = 17_000
"""With the run's title and args, the details stay within the UI's 20 KB."""

_MOST_PHASES, _MOST_ROWS, _MOST_LISTED = 30, 15, 5
_SPACE = "\N{NO-BREAK SPACE}"
_UI_PLACEHOLDER = re.compile(r"\{(?=(?:namespace|workflowId|runId)\})")
_UNIT_ORDER = (*UNFINISHED_STATES, "working", *UNIT_STATES)


def code(text: str, size: int) -> str:
    """Returns text as one line of inline code, of limited size."""
    return _quoted(within_bytes(text, size), size)


def block(text: str, size: int) -> str:
    """Returns text as lines of inline code, about `size` bytes in all. The UI wraps these, and no code block."""
    lines: list[str] = []
    for line in printable(plain_newlines(text[: size + 1])).expandtabs(4).strip("\n").split("\n"):
        if size <= 0:
            return "\n".join([*lines, "…"])
        words = line.lstrip(" ")
        lines.append(_quoted(_SPACE * (len(line) - len(words)) + words, size) if words else "")
        size -= len(lines[-1].encode()) + 1
    return "\n".join([*lines, *["…"] * (size < 0)])


def paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def title(meta: Meta) -> str:
    """Returns the workflow's summary for the UI, which allows 200 bytes."""
    return code(f"{meta.name}: {meta.description}", 190)


def bar(call: Call) -> str:
    return within_bytes(f"{call.phase}: {call.label}" if call.phase else call.label, 190)


def arguments(args_json: str | None) -> str:
    return "" if args_json is None else f"**args** {code(args_json, 1500)}"


def details(
    summary: Summary,
    started: Mapping[int, StartedCall],
    open_usage: Mapping[int, Usage] | None,
    units: Sequence[Unit],
    ignored: IgnoredSignal | None,
) -> str:
    """Puts first what a person must act on. `open_usage` is None if what the open calls have spent is not known."""
    calls = summary.calls
    # Unquoted, the text between two dollar signs would be taken for a formula.
    spent = code(spending_of(summary), 200) + (", not counting the running agents" if open_usage is None else "")
    facts = units_of(summary.units), f"{_progress(calls)} calls", f"{calls.failed:,} failed", spent
    parts = [
        f"**{summary.status}**: {', '.join(filter(None, facts))}",
        _why(summary),
        f"{code(ignored.message, 400)} at {datetime.fromtimestamp(ignored.at, UTC):%F %T} UTC" if ignored else "",
        *_questions(summary),
        _running(started, open_usage or {}),
        _units(units),
        *(code(step, 400) for step in unit_steps(summary)),
        *(
            f"Failed: {code(f'#{each.call} {each.label}' if each.call else each.label, 100)} {code(each.message, 300)}"
            for each in summary.failures[:_MOST_LISTED]
        ),
        code(problems_of(summary), 600) if summary.problems else "",
        _phases(summary),
    ]
    kept = len(parts)
    while len(paragraphs(*parts[:kept]).encode()) > MOST_BYTES:
        kept -= 1
    return paragraphs(*parts[:kept], "The rest does not fit here. See the query `status`." * (kept < len(parts)))


def _why(summary: Summary) -> str:
    if summary.error:
        return block(str(summary.error), 2000)
    why = code(summary.reason, 600) if summary.reason else ""
    if summary.status != "paused":
        return why
    limit = f' with `{{"max_cost": {most}}}`' if (most := next_ceiling(summary)) else ""
    return paragraphs(why, f"To continue, send the signal `unpause`{limit}.")


def _questions(summary: Summary) -> Iterator[str]:
    for index, question in enumerate(summary.questions[:_MOST_LISTED]):
        text = paragraphs(question["question"], question["detail"])
        yield paragraphs(f"**Question {question['id']}**", block(text, 1000 if index else 6000), _to_answer(question))
    if more := [str(question["id"]) for question in summary.questions[_MOST_LISTED:]]:
        yield f"More questions are open: {', '.join(more)}. See the query `status`."


def _to_answer(question: JsonObject) -> str:
    def update(value: str) -> str:
        return f'`{{"question": {question["id"]}, "value": {value}}}`'

    if (schema := question["schema"]) is None:
        what = update('"your answer"')
    elif schema == {"type": "boolean"}:
        what = f"{update('true')} for yes, or {update('false')} for no"
    else:
        what = f"{update('VALUE')}, where VALUE fits {code(readable_json(schema), 600)}"
    default = f" The default is {code(readable_json(question['default']), 200)}." if "default" in question else ""
    expiry = f" It expires at {question['expires']}." if question["expires"] else ""
    return f"To answer, send the update `answer` with {what}.{default}{expiry}"


def _running(started: Mapping[int, StartedCall], open_usage: Mapping[int, Usage]) -> str:
    running = [(number, call) for number, call in started.items() if call.state == "running"]
    rows = [
        (str(number), code(call.label, 80), cost_of(open_usage[number]) if number in open_usage else "")
        for number, call in running[:_MOST_ROWS]
    ]
    return _table(("Call", "Running", "Cost"), "<<>", rows, len(running), "Pending Activities")


def _units(units: Sequence[Unit]) -> str:
    first = sorted(units, key=lambda unit: _UNIT_ORDER.index(unit.state))[:_MOST_ROWS]
    rows = [(code(unit.key, 100), unit.state, code(unit.note, 160) if unit.note else "") for unit in first]
    return _table(("Unit", "State", "Note"), "<<<", rows, len(units), "`perdure units`")


def _phases(summary: Summary) -> str:
    rows = [
        (
            code(phase.title or NO_PHASE, 100),
            _progress(phase.calls),
            *(f"{count:,}" for count in (phase.calls.running, phase.calls.failed, phase.calls.reused)),
            cost_of(phase.usage),
        )
        for phase in summary.phases[:_MOST_PHASES]
    ]
    heading = "Phase", "Ended", "Running", "Failed", "Reused", "Cost"
    return _table(heading, "<>>>>>", rows, summary.totals.get("phases", 0), "`perdure watch`")


def _table(heading: Sequence[str], alignments: str, rows: Sequence[Sequence[str]], total: int, rest: str) -> str:
    rule = "|" + "".join({"<": ":--|", ">": "--:|"}[each] for each in alignments)
    table = "\n".join([_row(heading), rule, *map(_row, rows)]) if rows else ""
    return paragraphs(table, f"For {total - len(rows):,} more, see {rest}." if total > len(rows) else "")


def _row(cells: Sequence[str]) -> str:
    """Pads cells with no-break spaces, since the UI leaves no gap between them. Only quoted text may wrap."""
    padded = (cell if cell.startswith("`") else cell.replace(" ", _SPACE) for cell in cells)
    return "|" + "".join(f"{cell}{2 * _SPACE}|" for cell in padded)


def _quoted(line: str, size: int) -> str:
    """Replaces what would end the code or a table's cell, and keeps the UI from filling in placeholders like {runId}."""
    safe = _UI_PLACEHOLDER.sub("{\N{WORD JOINER}", line.replace("`", "'").replace("|", "¦"))
    return f"`{safe.encode()[:size].decode(errors='ignore') or ' '}`"


def _progress(calls: CallCounts) -> str:
    """Returns progress in the form "3 of 4", since the UI's font would draw 3/4 as a fraction."""
    return f"{calls.ended:,} of {calls.total:,}"
