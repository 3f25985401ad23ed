"""A summary in words."""

import shlex
import sys

import click

from perdure.cli.common import EXIT_CODES, show, show_json, tell
from perdure.cli.questions import question_in_words
from perdure.common.text import counted, one_line, well_formed
from perdure.common.values import readable_json
from perdure.run.calls import Usage
from perdure.run.summary import CallCounts, Summary

_MAX_SHOWN = 10
_REMEDIES = {
    "timeout": " --timeout TIME",
    "max_cost": " --max-cost USD",
    "agent_limit": " --max-agents N",
    "budget": " --budget TOKENS",
    "turn_limit": " --max-turns N",
}


def report(summary: Summary, *, as_json: bool) -> int:
    """The result to standard output and the rest to standard error. Gives the exit code."""
    tell(described(summary))
    if as_json:
        show_json(summary)
    elif summary.status in ("completed", "degraded") or (summary.has_ended and summary.checkpoint is not None):
        result = summary.result if summary.status in ("completed", "degraded") else summary.checkpoint
        text = result if isinstance(result, str) else readable_json(result, indent=2)
        if sys.stdout.isatty():
            show(text)
        else:
            click.echo(well_formed(text), color=True)  # a pipe gets it unchanged
    return EXIT_CODES[summary.status]


def cost_of(usage: Usage) -> str:
    return f"{'about ' if usage.cost_estimated else ''}${usage.cost_usd:,.{2 if usage.cost_usd >= 0.1 else 4}f}"


def troubles_of(calls: CallCounts) -> str:
    """Everything but the calls that simply succeeded."""
    kinds = ("running", "queued", "reused", "failed", "skipped", "cancelled")
    return ", ".join(f"{getattr(calls, kind):,} {kind}" for kind in kinds if getattr(calls, kind))


def described(summary: Summary) -> str:
    spent = (
        "stub answers, no cost"
        if summary.stub
        else f"{summary.usage.output_tokens:,} output tokens, {cost_of(summary.usage)}"
    )
    lines = [f"{summary.run_id} {summary.status}: {counted(summary.calls.total, 'call')}, {spent}"]
    titles = [one_line(phase.title or "(no phase)", 40) for phase in summary.phases]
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
    lines += _cut(failures, summary, "failures")
    if summary.result_omitted:
        lines.append("The result is too large for Temporal. Read it with the workers' PERDURE_STORE.")
    lines += _cut(
        [f"Unmerged: {one_line(each.key or 'a worktree', 60)}, at {each.ref}" for each in summary.trees],
        summary,
        "trees",
    )
    if summary.checkpoint is not None and summary.status not in ("completed", "degraded"):
        lines.append(f"Checkpoint: {one_line(readable_json(summary.checkpoint), 600)}")
    return "\n".join(filter(None, [*lines, needs_of(summary)]))


def needs_of(summary: Summary) -> str:
    """Why the run stands where it does, and the next command to type."""
    lines = [str(summary.error or summary.reason or "")]
    for question in summary.questions[:_MAX_SHOWN]:
        which = f" --question {question['id']}" if len(summary.questions) > 1 else ""
        lines += [question_in_words(question), f"To answer: perdure answer {shlex.quote(summary.run_id)} VALUE{which}"]
    return "\n".join(filter(None, [*lines, _next_step(summary)]))


def _cut(lines: list[str], summary: Summary, name: str) -> list[str]:
    more = summary.totals.get(name, 0) - _MAX_SHOWN
    return lines[:_MAX_SHOWN] + ([f"... and {more:,} more {name}."] if more > 0 else [])


def _next_step(summary: Summary) -> str:
    run = shlex.quote(summary.run_id)
    match summary.status:
        case "running":
            return f"For its result: perdure result {run} --wait"
        case "paused":
            return f"To go on: perdure unpause {run}" + (
                " --max-cost USD" if "--max-cost" in (summary.reason or "") else ""
            )
        case "failed" | "degraded" | "stopped":
            codes = [*([summary.error.code] if summary.error else []), *(failure.code for failure in summary.failures)]
            flags = "".join(dict.fromkeys(_REMEDIES.get(code, "") for code in codes))
            return f"To go on, reusing the finished calls: perdure resume {run}{flags}"
    return ""
