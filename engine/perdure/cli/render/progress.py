"""Shows a run's progress on standard error: as a live table in a terminal, and otherwise as a line for each change."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from perdure.cli.render.terminal import tell
from perdure.client import Update
from perdure.common.text import one_line
from perdure.common.values import from_plain
from perdure.model.events import (
    CallEnded,
    CallEvent,
    CallQueued,
    CallRestarted,
    CallStarted,
    Event,
    Logged,
    PhaseBegan,
    QuestionAsked,
    RunPaused,
    RunStarted,
    RunUnpaused,
    ScriptFailed,
    UnitChanged,
)
from perdure.model.summary import Summary
from perdure.model.units import UNFINISHED_STATES
from perdure.views.costs import cost_warning

_WIDTH = 300


class Narrator:
    """Describes events in words. `routine` adds the ordinary events, for use where no live table shows them."""

    def __init__(self, *, routine: bool) -> None:
        self._routine = routine
        self._cause: str | None = None
        self._warned_at = 0.0
        """The projected cost in the last warning."""

    def lines(self, update: Update) -> list[str]:
        lines = [
            line
            for event in from_plain(update.events, list[Event])
            if (line := self._line(event, update.summary.run_id))
        ]
        summary = update.summary
        cause = summary.waiting.cause if summary.waiting else summary.reason
        if summary.status == "running" and summary.reason and cause != self._cause and self._routine:
            lines.append(summary.reason)
        self._cause = cause
        return lines + self._cost_lines(summary)

    def _cost_lines(self, summary: Summary) -> list[str]:
        projected = summary.usage.projected_cost_usd or 0
        if projected < 2 * self._warned_at or not (warning := cost_warning(summary)):
            return []
        self._warned_at = projected
        return [warning]

    def _line(self, event: Event, run_id: str) -> str | None:
        match event:
            case RunStarted():
                return f"run {run_id}" + (f"  {event.ui_url}" if event.ui_url else "")
            case Logged(level, message):
                return message if level == "info" else f"{level}: {message}"
            case ScriptFailed(where, error):
                return f"{where} failed: {error}"
            case CallQueued() if event.why_live and self._routine:
                return f"{_call(event)}: runs live. {event.why_live.message}"
            case CallEnded() if event.failure:
                return f"{_call(event)}: failed. {one_line(event.failure.message, _WIDTH)}"
            case CallEnded() if event.problem and self._routine:
                return f"{_call(event)}: {one_line(event.problem, _WIDTH)}{' (reused)' if event.source else ''}"
            case CallEnded() if self._routine:
                return f"{_call(event)}: {'reused' if event.source else event.status}"
            case CallStarted() if self._routine:
                return f"{_call(event)}: started"
            case CallRestarted():
                return f"{_call(event)}: restarted"
            case UnitChanged(key, state, before, note) if state != (before or "todo"):
                if self._routine or state in UNFINISHED_STATES:
                    return f"unit {one_line(key, 200)}: {state}" + (f". {one_line(note, _WIDTH)}" if note else "")
            case RunPaused(reason) if self._routine:
                return f"paused: {reason}"
            case RunUnpaused() if self._routine:
                return "unpaused"
            case QuestionAsked(call, question) if self._routine:
                return f"question {call}: {one_line(question['question'], _WIDTH)}"
            case PhaseBegan(title) if self._routine:
                return f"phase {one_line(title, _WIDTH)}"
        return None


def _call(event: CallEvent) -> str:
    return f"#{event.call} {one_line(event.label, 80)}"


@contextmanager
def progress(narrator: Narrator) -> Iterator[Callable[[Update], None]]:
    if sys.stderr.isatty():
        from perdure.cli.render.live import live_table

        with live_table(narrator.lines) as display:
            yield display
        return

    def print_lines(update: Update) -> None:
        if lines := narrator.lines(update):
            tell("\n".join(lines))

    yield print_lines
