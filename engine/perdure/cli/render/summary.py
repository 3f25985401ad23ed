"""Formats a run's summary for the terminal."""

import shlex
import sys

import click

from perdure.cli.exit_codes import EXIT_CODES, FOUND
from perdure.cli.render.terminal import show, show_json, tell
from perdure.common.text import counted, one_line, well_formed
from perdure.common.values import readable_json
from perdure.model.labels import as_pairs
from perdure.model.summary import Summary
from perdure.views.costs import cost_warning, spending_of
from perdure.views.next_steps import needs_of
from perdure.views.wording import NO_PHASE, cost_of, problems_of, troubles_of, units_of

_MAX_SHOWN = 10


def report(summary: Summary, *, as_json: bool) -> int:
    """Prints the result to standard output and everything else to standard error, and returns the exit code."""
    tell(described(summary))
    if as_json:
        show_json(summary)
    elif summary.has_returned or (summary.has_ended and summary.checkpoint is not None):
        result = summary.result if summary.has_returned else summary.checkpoint
        text = result if isinstance(result, str) else readable_json(result, indent=2)
        if sys.stdout.isatty():
            show(text)
        else:
            click.echo(well_formed(text), color=True)  # a pipe gets it unchanged
    return FOUND if summary.status == "completed" and summary.found else EXIT_CODES[summary.status]


def described(summary: Summary) -> str:
    spent = (
        "stub answers, no cost"
        if summary.stub
        else f"{summary.usage.output_tokens:,} output tokens, {spending_of(summary)}"
    )
    facts = filter(None, [units_of(summary.units), counted(summary.calls.total, "call"), spent])
    lines = [f"{summary.run_id} {summary.status}: {', '.join(facts)}"]
    if summary.labels:
        lines.append(f"Labels: {', '.join(as_pairs(summary.labels))}")
    titles = [one_line(phase.title or NO_PHASE, 40) for phase in summary.phases]
    for title, phase in zip(titles, summary.phases, strict=True):
        models = ", ".join(f"{count:,} {one_line(model, 60)}" for model, count in phase.calls_by_model.items())
        cost = cost_of(phase.usage) if phase.usage.requests else ""
        cells = (
            title.ljust(max(map(len, titles))),
            counted(phase.calls.total, "call").ljust(9),
            models,
            cost,
            troubles_of(phase.calls),
        )
        lines.append("  " + "  ".join(filter(None, cells)).rstrip())
    if summary.live_reasons:
        lines.append(
            "Ran live: "
            + ", ".join(f"{count:,} {why.replace('_', ' ')}" for why, count in summary.live_reasons.items())
        )
    lines += _cut(
        [f"Branch {each.name} (call {each.call}, {one_line(each.label, 60)})" for each in summary.branches],
        summary,
        "branches",
    )
    failures = [
        f"Failed: {f'#{each.call} ' if each.call else ''}{one_line(each.label, 60)} ({each.code}): {each.message}"
        for each in summary.failures
    ]
    lines += [*_cut(failures, summary, "failures"), problems_of(summary)]
    if summary.result_omitted:
        lines.append("The result is too large for Temporal. Read it with the workers' PERDURE_STORE.")
    lines += _cut(
        [f"Unmerged: {one_line(each.key or 'a worktree', 60)}, at {each.ref}" for each in summary.trees],
        summary,
        "trees",
    )
    if summary.bundle:
        lines.append(f"Its work in the checkout is kept. In a clone: perdure fetch {shlex.quote(summary.run_id)}")
    if summary.checkpoint is not None and not summary.has_returned:
        lines.append(f"Checkpoint: {one_line(readable_json(summary.checkpoint), 600)}")
    return "\n".join(filter(None, [*lines, cost_warning(summary), needs_of(summary)]))


def _cut(lines: list[str], summary: Summary, name: str) -> list[str]:
    more = summary.totals.get(name, 0) - _MAX_SHOWN
    return lines[:_MAX_SHOWN] + ([f"... and {more:,} more {name}."] if more > 0 else [])


def show_summary(summary: Summary, as_json: bool) -> None:

    if as_json:
        show_json(summary)
    else:
        show("\n".join(filter(None, [described(summary), summary.ui_url])))
