"""The live table of a run's phases in a terminal. All text is passed to Rich as Text, never as markup."""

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

from perdure.client import Update
from perdure.common.text import one_line, printable
from perdure.views.wording import NO_PHASE, cost_of, progress_of, troubles_of

_MAX_PHASES, _MAX_CALLS = 12, 6


@contextmanager
def live_table(narrate: Callable[[Update], list[str]]) -> Iterator[Callable[[Update], None]]:
    console, started = Console(stderr=True), time.monotonic()
    with Live(console=console, transient=True, refresh_per_second=8, redirect_stdout=False) as live:

        def display(update: Update) -> None:
            if lines := narrate(update):
                console.print(Text(printable("\n".join(lines))), soft_wrap=True)
            live.update(_view(update, time.monotonic() - started))

        yield display


def _view(update: Update, seconds: float) -> Group:
    summary, table = update.summary, Table.grid(padding=(0, 2))
    for phase in summary.phases[-_MAX_PHASES:]:
        calls = phase.calls
        table.add_row(
            Text(
                one_line(phase.title or NO_PHASE, 30),
                style="bold" if calls.running else "" if calls.total else "dim",
            ),
            ProgressBar(total=max(calls.total, 1), completed=calls.ended, width=20, complete_style="cyan"),
            Text(progress_of(calls)),
            Text(troubles_of(calls), style="red" if calls.failed else "dim"),
        )
    running = [
        Text(f"  #{number} {one_line(label, 100)}", style="dim", no_wrap=True, overflow="ellipsis")
        for number, label in islice(update.running.items(), _MAX_CALLS)
    ]
    waiting = [Text(one_line(summary.reason, 200), style="yellow")] if summary.reason else []
    footer = Text(f"{timedelta(seconds=int(seconds))}  {cost_of(summary.usage)}", style="dim")
    return Group(table, *running, *waiting, footer)
