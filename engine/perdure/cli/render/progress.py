"""A run's progress on standard error: a live table at a terminal, and otherwise one plain line for each change."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from perdure.cli.render.terminal import tell
from perdure.client import Update
from perdure.common.text import one_line
from perdure.common.values import JsonObject, from_plain
from perdure.model.summary import RunError

_WIDTH = 300


class Narrator:
    """Puts events into words. The routine ones are for where no table shows them."""

    def __init__(self, *, routine: bool) -> None:
        self._routine = routine
        self._cause: str | None = None

    def lines(self, update: Update) -> list[str]:
        lines = [line for event in update.events if (line := self._line(event, update.summary.run_id))]
        summary = update.summary
        cause = summary.waiting.cause if summary.waiting else summary.reason
        if summary.status == "running" and summary.reason and cause != self._cause and self._routine:
            lines.append(summary.reason)
        self._cause = cause
        return lines

    def _line(self, event: JsonObject, run_id: str) -> str | None:
        match event:
            case {"type": "run_started"}:
                return f"run {run_id}" + (f"  {event['ui_url']}" if "ui_url" in event else "")
            case {"type": "log", "level": level, "message": message}:
                return str(message) if level == "info" else f"{level}: {message}"
            case {"type": "script_error", "where": where, "error": error}:
                return f"{where} failed: {from_plain(error, RunError)}"
            case {"type": "call_queued", "why_live": why} if self._routine:
                return f"{_call(event)}: runs live. {why['message']}"
            case {"type": "call_ended", "failure": failure}:
                return f"{_call(event)}: failed. {one_line(failure['message'], _WIDTH)}"
            case {"type": "call_ended", "status": status} if self._routine:
                return f"{_call(event)}: {'reused' if 'source' in event else status}"
            case {"type": "call_started"} if self._routine:
                return f"{_call(event)}: started"
            case {"type": "call_restarted"}:
                return f"{_call(event)}: starts afresh"
            case {"type": "run_paused", "reason": reason} if self._routine:
                return f"paused: {reason}"
            case {"type": "run_unpaused"} if self._routine:
                return "unpaused"
            case {"type": "question", "question": question} if self._routine:
                return f"question {question['id']}: {one_line(question['question'], _WIDTH)}"
            case {"type": "phase", "title": title} if self._routine:
                return f"phase {one_line(title, _WIDTH)}"
        return None


def _call(event: JsonObject) -> str:
    return f"#{event['call']} {one_line(event['label'], 80)}"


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
