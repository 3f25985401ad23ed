"""Draws the live view's statuses, progress bars, columns and status lines."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.text import Text

from perdure.cli.render.fitting import end_of
from perdure.client import Summary
from perdure.common.text import one_line
from perdure.model.summary import CallCounts
from perdure.views.costs import cost_alert, spending_of
from perdure.views.next_steps import unit_steps
from perdure.views.wording import progress_of, troubles_of, units_of

_COLOURS = {
    "green": ("completed", "succeeded", "merged", "delivered", "landed"),
    "cyan": ("running", "working"),
    "yellow": ("paused", "waiting", "degraded", "skipped", "blocked"),
    "dark_orange": ("problem",),
    "red": ("failed",),
    "magenta": ("reused",),
}
_BAR_WIDTH = 20


@dataclass(frozen=True)
class Column:
    title: str
    width: int
    """The width in characters. A column of width 0 takes the space that the others leave."""
    is_figure: bool = False


@dataclass(frozen=True)
class Label:
    """A cell that keeps the end of its name. The remark takes any room that is left."""

    name: str
    remark: str | None = None
    style: str = "dim"

    def within(self, width: int) -> Text:
        text = Text(end_of(self.name, width))
        has_room = self.remark and text.cell_len + 4 < width
        return text.append(f"  {one_line(self.remark or '', 200)}", self.style) if has_room else text


def status_cell(status: str, words: str | None = None) -> Text:
    """Returns the status in its colour, or `words` in that colour."""
    colour = next((colour for colour, statuses in _COLOURS.items() if status in statuses), "dim")
    return Text.assemble((one_line(words or status, 300), colour))


def bar(calls: CallCounts) -> Text:
    def cells(count: int) -> int:
        return -(-_BAR_WIDTH * count // max(calls.total, 1))

    ended = _BAR_WIDTH * calls.ended // max(calls.total, 1)
    failed, running = cells(calls.failed), cells(calls.running)
    drawn = Text.assemble(
        ("━" * (ended - failed), "green"), ("━" * failed, "red"), ("━" * running, "cyan"), ("─" * _BAR_WIDTH, "dim")
    )
    return drawn[:_BAR_WIDTH]


def in_columns(columns: Sequence[Column], cells: Sequence[str | Text | Label], width: int) -> Text:
    spare, line = max(width - sum(column.width + 2 for column in columns), 16), Text(" ")
    for column, cell in zip(columns, cells, strict=True):
        room = column.width or spare
        text = (
            cell.within(room)
            if isinstance(cell, Label)
            else Text(one_line(cell, 300))
            if isinstance(cell, str)
            else cell
        )
        text.truncate(room, overflow="ellipsis")
        text.align("right" if column.is_figure else "left", room)
        line.append_text(text).append("  ")
    return line


def status_lines(summary: Summary) -> Text:
    """Returns the lines that show a run's progress and what it needs."""
    spent = "stub answers" if summary.stub else spending_of(summary)
    facts = filter(
        None, [units_of(summary.units), f"{progress_of(summary.calls)} calls", troubles_of(summary.calls), spent]
    )
    lines = [
        Text.assemble(
            (one_line(summary.run_id, 80), "bold"), "  ", status_cell(summary.status), "  ", " · ".join(facts)
        )
    ]
    if why := summary.error or summary.reason:
        lines.append(Text(one_line(str(why), 300), "red" if summary.error else "yellow"))
    if alert := cost_alert(summary):
        lines.append(Text(f"{alert} Press p to pause it.", "yellow"))
    if summary.has_ended:
        lines += [Text(one_line(step, 300), "dim") for step in unit_steps(summary)]
    if summary.questions:
        more = f" (and {summary.totals['questions'] - 1:,} more)" if summary.questions[1:] else ""
        lines.append(Text(f"Press a to answer: {one_line(summary.questions[0]['question'], 200)}{more}", "bold yellow"))
    return Text("\n").join(lines)
