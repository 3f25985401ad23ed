"""Formats a run as Markdown for the Temporal UI. Text from scripts and models is quoted as code, so it stays text."""

from perdure.common.text import within_bytes
from perdure.model.calls import Call
from perdure.model.summary import CallCounts, Summary
from perdure.script.parsed import Meta
from perdure.views.costs import spending_of
from perdure.views.next_steps import unit_steps
from perdure.views.wording import NO_PHASE, cost_of, problems_of, units_of

# With the widths below, these keep the details within the UI's 20 KB.
_MOST_PHASES, _MOST_LISTED = 30, 5


def code(text: str, size: int) -> str:
    """Returns text as inline code of limited size. It is safe in a table, where a | would end the cell."""
    return "`" + (within_bytes(text.replace("`", "'").replace("|", "¦"), size) or " ") + "`"


def title(meta: Meta) -> str:
    """Returns the workflow's summary for the UI, which allows 200 bytes."""
    return code(f"{meta.name}: {meta.description}", 190)


def bar(call: Call) -> str:
    return within_bytes(f"{call.phase}: {call.label}" if call.phase else call.label, 190)


def arguments(args_json: str | None) -> str:
    return "" if args_json is None else f"**args** {code(args_json, 1500)}"


def details(summary: Summary) -> str:
    calls, why = summary.calls, summary.reason
    facts = units_of(summary.units), f"{_progress(calls)} calls", f"{calls.failed:,} failed", spending_of(summary)
    parts = [
        f"**{summary.status}**: {', '.join(filter(None, facts))}",
        code(why, 600) if why else "",
        *(code(step, 400) for step in unit_steps(summary)),
        *(f"Question {each['id']}: {code(each['question'], 400)}" for each in summary.questions[:_MOST_LISTED]),
        _phases(summary),
        *(
            f"Failed: {code(f'#{each.call} {each.label}' if each.call else each.label, 100)} {code(each.message, 300)}"
            for each in summary.failures[:_MOST_LISTED]
        ),
        code(problems_of(summary), 600) if summary.problems else "",
    ]
    return "\n\n".join(filter(None, parts))


def _phases(summary: Summary) -> str:
    rows = [
        _row(
            code(phase.title or NO_PHASE, 100),
            _progress(phase.calls),
            *(f"{count:,}" for count in (phase.calls.running, phase.calls.failed, phase.calls.reused)),
            cost_of(phase.usage),
        )
        for phase in summary.phases[:_MOST_PHASES]
    ]
    heading = [_row("Phase", "Ended", "Running", "Failed", "Reused", "Cost"), "|:--|--:|--:|--:|--:|--:|"]
    return "\n".join([*heading, *rows]) if rows else ""


def _row(name: str, *figures: str) -> str:
    """Returns a table row padded with no-break spaces, since the UI leaves no gap between cells and wraps at spaces."""
    return f"|{name}|" + "".join(f"  {figure}|" for figure in figures).replace(" ", "\N{NO-BREAK SPACE}")


def _progress(calls: CallCounts) -> str:
    """Returns progress in the form "3 of 4", since the UI's font would draw 3/4 as a fraction."""
    return f"{calls.ended:,} of {calls.total:,}"
