"""The live table of a run's units and phases in a terminal. All text is passed to Rich as Text, never as markup."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import islice

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from perdure.cli.render.fitting import end_of
from perdure.client import Update
from perdure.common.text import one_line, printable
from perdure.model.summary import CallCounts
from perdure.views.costs import cost_alert, spending_of
from perdure.views.wording import NO_PHASE, problems_of, progress_of, states_of, troubles_of, unit_progress

_MAX_PHASES, _MAX_CALLS = 12, 6


@contextmanager
def live_table(narrate: Callable[[Update], list[str]]) -> Iterator[Callable[[Update], None]]:
    console, started = Console(stderr=True), time.monotonic()
    with Live(console=console, transient=True, refresh_per_second=8, redirect_stdout=False) as live:

        def display(update: Update) -> None:
            if lines := narrate(update):
                console.print(Text(printable("\n".join(lines))), soft_wrap=True)
            live.update(_view(update, time.monotonic() - started, console.width))

        yield display


def _view(update: Update, seconds: float, width: int) -> Group:
    summary, table = update.summary, Table.grid(padding=(0, 2))

    def add_row(title: str, counts: CallCounts, words: str) -> None:
        table.add_row(
            Text(one_line(title, 30), style="bold" if counts.running else "" if counts.total else "dim"),
            ProgressBar(total=max(counts.total, 1), completed=counts.ended, width=20, complete_style="cyan"),
            Text(progress_of(counts)),
            Text(words, style="red" if counts.failed else "dim"),
        )

    if summary.units:
        add_row("Units", unit_progress(summary.units), states_of(summary.units))
    for phase in summary.phases[-_MAX_PHASES:]:
        add_row(phase.title or NO_PHASE, phase.calls, troubles_of(phase.calls))
    running = [
        Text(f"  #{number} {end_of(label, min(width - len(f'  #{number} '), 100))}", style="dim", no_wrap=True)
        for number, label in islice(update.running.items(), _MAX_CALLS)
    ]
    notes = problems_of(summary), summary.reason, cost_alert(summary)
    notices = [Text(one_line(each, 300), style="yellow") for each in notes if each]
    footer = Text(f"{timedelta(seconds=int(seconds))}  {spending_of(summary)}", style="dim")
    return Group(table, *running, *notices, footer)
