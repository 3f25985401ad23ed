"""Formats costs, counts and durations, so that they read the same in the terminal, the Temporal UI and reports."""

from collections.abc import Mapping

from perdure.common.text import counted, one_line
from perdure.model.calls import Usage
from perdure.model.summary import CallCounts, Summary
from perdure.model.units import UNFINISHED_STATES

NO_PHASE = "(no phase)"


def dollars(amount: float) -> str:
    return f"${amount:,.{4 if 0 < amount < 0.1 else 2}f}"


def cost_of(usage: Usage) -> str:
    return f"{'about ' if usage.cost_estimated else ''}{dollars(usage.cost_usd)}"


def progress_of(calls: CallCounts) -> str:
    return f"{calls.ended:,}/{calls.total:,}"


def troubles_of(calls: CallCounts) -> str:
    """Returns the counts of calls in every state except plain success, such as "2 running, 1 failed"."""
    kinds = ("running", "queued", "reused", "failed", "skipped", "cancelled")
    return ", ".join(f"{getattr(calls, kind):,} {kind}" for kind in kinds if getattr(calls, kind))


def states_of(units: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in units.items())


def units_of(units: Mapping[str, int]) -> str:
    """Returns counts in the form "3 units (2 merged, 1 failed)", or no text if there are no units."""
    return f"{counted(sum(units.values()), 'unit')} ({states_of(units)})" if units else ""


def unit_progress(units: Mapping[str, int]) -> CallCounts:
    """Counts units as if they were calls, so that the same bars and fractions can show them."""
    failed = sum(units.get(state, 0) for state in UNFINISHED_STATES)
    return CallCounts(sum(units.values()), queued=units.get("todo", 0), running=units.get("working", 0), failed=failed)


def problems_of(summary: Summary) -> str:
    """Returns a line that counts the calls with a problem and names the latest, or no text if there are none."""
    if not summary.problems:
        return ""
    total = summary.totals["problems"]
    latest = ", ".join(
        f"#{each.call} {one_line(each.label, 40)} ({one_line(each.problem, 40)})" for each in reversed(summary.problems)
    )
    return (
        f"{counted(total, 'call')} had a problem{', most recently' if total > len(summary.problems) else ':'} {latest}"
    )


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return f"{days}d {hours:02}h" if days else f"{hours}h {minutes:02}m" if hours else f"{minutes}m {whole_seconds:02}s"
