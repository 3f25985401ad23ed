"""Describes a run's summary in plain lines. Scripts may read these, so they keep their form."""

import shlex

from perdure.common.text import counted, one_line
from perdure.common.values import readable_json
from perdure.model.labels import as_pairs
from perdure.model.summary import Summary
from perdure.views.costs import cost_warning, spending_of
from perdure.views.next_steps import needs_of
from perdure.views.wording import NO_PHASE, cost_of, problems_of, troubles_of, units_of

_MAX_SHOWN = 10


def described(summary: Summary, *, full: bool = False) -> str:
    def cut(lines: list[str], name: str) -> list[str]:
        lines = lines if full else lines[:_MAX_SHOWN]
        more = summary.totals.get(name, 0) - len(lines)
        rest = f" For all of them: perdure history {shlex.quote(summary.run_id)}" * full
        return lines + ([f"... and {more:,} more {name}.{rest}"] if more > 0 else [])

    ran_live, omitted, bundle = notice_lines(summary)
    failures = [
        f"Failed: {f'#{each.call} ' if each.call else ''}{one_line(each.label, 60)} ({each.code}): {each.message}"
        for each in summary.failures
    ]
    trees = [f"Unmerged: {one_line(each.key or 'a worktree', 60)}, at {each.ref}" for each in summary.trees]
    lines = [
        *heading_lines(summary),
        *phase_lines(summary),
        ran_live,
        *cut(branch_lines(summary), "branches"),
        *cut(failures, "failures"),
        problems_of(summary),
        omitted,
        *cut(trees, "trees"),
        bundle,
    ]
    if summary.checkpoint is not None and not summary.has_returned:
        lines.append(f"Checkpoint: {one_line(readable_json(summary.checkpoint), 600)}")
    return "\n".join(filter(None, [*lines, cost_warning(summary), needs_of(summary)]))


def heading_lines(summary: Summary) -> list[str]:
    spent = (
        "stub answers, no cost"
        if summary.stub
        else f"{summary.usage.output_tokens:,} output tokens, {spending_of(summary)}"
    )
    facts = filter(None, [units_of(summary.units), counted(summary.calls.total, "call"), spent])
    labels = [f"Labels: {', '.join(as_pairs(summary.labels))}"] if summary.labels else []
    return [f"{summary.run_id} {summary.status}: {', '.join(facts)}", *labels]


def phase_lines(summary: Summary) -> list[str]:
    lines, titles = [], [one_line(phase.title or NO_PHASE, 40) for phase in summary.phases]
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
    return lines


def branch_lines(summary: Summary) -> list[str]:
    return [f"Branch {each.name} (call {each.call}, {one_line(each.label, 60)})" for each in summary.branches]


def notice_lines(summary: Summary) -> tuple[str, str, str]:
    """Returns the lines about calls that ran live, an omitted result and a bundle. Each is empty unless it applies."""
    reasons = ", ".join(f"{count:,} {why.replace('_', ' ')}" for why, count in summary.live_reasons.items())
    fetch = f"perdure fetch {shlex.quote(summary.run_id)}"
    return (
        f"Ran live: {reasons}" if reasons else "",
        "The result is too large for Temporal. Read it with the workers' PERDURE_STORE." * summary.result_omitted,
        f"Its work in the checkout is kept. In a clone: {fetch}" if summary.bundle else "",
    )
