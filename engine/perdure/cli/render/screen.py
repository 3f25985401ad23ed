"""Shows a result and a summary to a person at a terminal. What matters most comes last, so that it stays on screen."""

import os
import shlex
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace

from rich.console import Console
from rich.text import Text

from perdure.cli.render.changes import diffstat, uncommitted_lines
from perdure.cli.render.fitting import end_of, harmless, start_of, wrapped
from perdure.cli.render.layout import laid_out
from perdure.cli.render.summary_lines import branch_lines, heading_lines, notice_lines, phase_lines
from perdure.common.values import Json
from perdure.model.changes import RunDiff
from perdure.model.summary import Summary
from perdure.views.costs import cost_warning
from perdure.views.next_steps import needs_of
from perdure.views.wording import problems_of

_MOST_LISTED, _MOST_PHASES, _MOST_FILES, _FAILURE_LINES, _ERROR_LINES = 5, 6, 5, 2, 4


class Screen:
    """Standard output or standard error, which must be a terminal."""

    def __init__(self, *, stderr: bool = False) -> None:
        self._console = Console(stderr=stderr, soft_wrap=True)
        # Rich would ask standard input first, which may be another terminal.
        asked, stream = os.environ.get("COLUMNS", ""), sys.stderr if stderr else sys.stdout
        self.width = max((int(asked) if asked.isdecimal() else os.get_terminal_size(stream.fileno()).columns) or 80, 30)

    def print(self, lines: Iterable[Text]) -> None:
        if lines := list(lines):
            for line in lines:
                line.rstrip()
            self._console.print(Text("\n").join(lines))

    def show_value(self, value: Json, rest: Callable[[str], str] | None) -> None:
        self.print(laid_out(value, self.width, rest))

    def show_checkpoint(self, summary: Summary) -> None:
        command = f"perdure status {shlex.quote(summary.run_id)} --json"
        self.show_value({"checkpoint": summary.checkpoint}, lambda _: command)

    def show_summary(self, summary: Summary, diff: RunDiff | None = None, *, follows_text: bool = False) -> None:
        run, (brief, is_cut) = shlex.quote(summary.run_id), self._with_short_error(summary)
        details = self._details(summary)
        phases = phase_lines(summary)
        if phases[_MOST_PHASES:]:
            phases = [f"  … {len(phases) - _MOST_PHASES + 1:,} earlier phases", *phases[1 - _MOST_PHASES :]]
        title, *labels = _plain(*heading_lines(summary))
        title.stylize("bold")
        lines = [*[Text()] * follows_text, *details, *[Text()] * bool(details), title, *labels, *_plain(*phases)]
        lines += _plain(*notice_lines(summary), cost_warning(summary))
        if diff and diff.changes:
            lines += diffstat(diff, self.width, _MOST_FILES)
            lines += [Text(harmless(f"warning: {each}"), "yellow") for each in diff.warnings[:2]]
            lines += _plain(f"To read the changes: perdure diff {run}")
        if diff and diff.uncommitted:
            lines += uncommitted_lines(diff.uncommitted, self.width, _MOST_FILES)
        self.print([*lines, *_plain(needs_of(brief), f"For the whole message: perdure result {run} --full" * is_cut)])

    def _details(self, summary: Summary) -> list[Text]:
        """Returns the first few branches, unmerged worktrees and failures, and the command for the rest."""
        lines = _plain(*branch_lines(summary)[:_MOST_LISTED], *_more(summary, "branches"))
        lines += _plain(
            *(
                f"Unmerged: {end_of(each.key or 'a worktree', 60)}, at {each.ref}"
                for each in summary.trees[:_MOST_LISTED]
            ),
            *_more(summary, "trees"),
        )
        is_cut = False
        for each in summary.failures[:_MOST_LISTED]:
            name = f"Failed: {f'#{each.call} ' if each.call else ''}{end_of(each.label, self.width // 2)} ({each.code})"
            message, is_long = wrapped(each.message, self.width - 2, _FAILURE_LINES)
            lines += [Text(start_of(name, self.width), "red"), *(Text(f"  {line}") for line in message)]
            is_cut |= is_long
        lines += _plain(*_more(summary, "failures"))
        if is_cut or any(_more(summary, name) for name in ("branches", "trees", "failures")):
            lines.append(Text(harmless(f"For more: perdure result {shlex.quote(summary.run_id)} --full"), "dim"))
        return [*lines, *_plain(problems_of(summary))]

    def _with_short_error(self, summary: Summary) -> tuple[Summary, bool]:
        def cut(text: str) -> str:
            lines, is_cut = wrapped(text, self.width, _ERROR_LINES)
            return "\n".join(lines) if is_cut else text

        if not summary.has_ended:
            return summary, False
        error = summary.error
        reason = (summary.reason or "").removesuffix(error.message if error else "")
        brief = replace(summary, reason=cut(reason), error=error and replace(error, message=cut(error.message)))
        return brief, (brief.reason, brief.error) != (reason, error)


def _more(summary: Summary, name: str) -> list[str]:
    more = summary.totals.get(name, 0) - _MOST_LISTED
    return [f"… and {more:,} more {name}"] if more > 0 else []


def _plain(*texts: str | None) -> list[Text]:
    return [Text(harmless(text)) for text in texts if text]
