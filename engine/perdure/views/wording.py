"""Formats costs, counts and durations, so that they read the same in the terminal, the Temporal UI and reports."""

from perdure.model.calls import Usage
from perdure.model.summary import CallCounts

NO_PHASE = "(no phase)"


def cost_of(usage: Usage) -> str:
    digits = 4 if 0 < usage.cost_usd < 0.1 else 2
    return f"{'about ' if usage.cost_estimated else ''}${usage.cost_usd:,.{digits}f}"


def progress_of(calls: CallCounts) -> str:
    return f"{calls.ended:,}/{calls.total:,}"


def troubles_of(calls: CallCounts) -> str:
    """Returns the counts of calls in every state except plain success, such as "2 running, 1 failed"."""
    kinds = ("running", "queued", "reused", "failed", "skipped", "cancelled")
    return ", ".join(f"{getattr(calls, kind):,} {kind}" for kind in kinds if getattr(calls, kind))


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return f"{days}d {hours:02}h" if days else f"{hours}h {minutes:02}m" if hours else f"{minutes}m {whole_seconds:02}s"
