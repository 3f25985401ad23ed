"""The pages of the live view: all runs, a run's phases, its units, the calls of a phase or unit, and one call."""

import time
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import ClassVar

from rich.console import Console
from rich.text import Text

from perdure.cli.render.fitting import end_of
from perdure.cli.watch.cells import Column, Label, bar, in_columns, status_cell, status_lines
from perdure.client import CallDetail, CallInfo, Client, Roster, RunHandle, RunListing, Summary, Unit
from perdure.common.text import one_line, printable
from perdure.model.summary import PhaseSummary
from perdure.model.units import UNFINISHED_STATES, UNIT_STATES
from perdure.views.transcript import heading_of, passages_of
from perdure.views.wording import (
    NO_PHASE,
    cost_of,
    dollars,
    duration,
    problems_of,
    progress_of,
    states_of,
    troubles_of,
    unit_progress,
)

_MOST_RUNS, _MOST_FAILURES, _MOST_LOGS = 100, 5, 5
_STYLES = {"heading": "bold", "text": "", "tool": "cyan", "output": "dim", "note": "yellow", "error": "red"}


class Watched:
    """The state that the pages of one run share."""

    def __init__(self, handle: RunHandle) -> None:
        self.handle, self.summary, self.roster = handle, Summary(handle.id), Roster()

    async def load(self) -> None:
        if not self.summary.has_ended:
            self.summary = await self.handle.status()


class Page(ABC):
    columns: ClassVar[Sequence[Column]] = ()
    filters: ClassVar[Sequence[str]] = ()
    has_cursor = True

    def __init__(self, run: Watched | None = None) -> None:
        self.run, self.cursor = run, 0
        self.filter: str | None = None

    @abstractmethod
    async def load(self) -> None: ...

    @abstractmethod
    def heading(self) -> Text: ...

    @abstractmethod
    def count(self, width: int) -> int: ...

    @abstractmethod
    def row(self, index: int, width: int) -> Text: ...

    def footing(self) -> Text:
        return Text()

    def opened(self) -> "Page | None":
        return None

    def chosen_run(self) -> RunHandle | None:
        return self.run.handle if self.run else None

    def chosen_call(self) -> CallInfo | None:
        return None

    def next_filter(self) -> None:
        ring = [None, *self.filters, None]
        self.filter, self.cursor = ring[ring.index(self.filter) + 1], 0


class RunsPage(Page):
    columns = (
        Column("Run", 0),
        Column("Status", 9),
        Column("Started", 12),
        Column("Calls", 15, True),
        Column("Failed", 6, True),
        Column("Cost", 14, True),
    )
    filters = ("running", "waiting", "paused", "failed", "degraded", "stopped", "completed")

    def __init__(self, client: Client) -> None:
        super().__init__()
        self._client = client
        self._runs: list[RunListing] = []

    async def load(self) -> None:
        fresh = await self._client.list(limit=_MOST_RUNS, status=[self.filter] if self.filter else ())
        chosen, self._runs = self.chosen_run(), fresh
        self.cursor = next((at for at, run in enumerate(fresh) if chosen and run.run_id == chosen.id), 0)

    def heading(self) -> Text:
        return Text.assemble(("Runs", "bold"), f"  {self.filter or 'all'}, newest first")

    def count(self, width: int) -> int:
        return len(self._runs)

    def row(self, index: int, width: int) -> Text:
        run = self._runs[index]
        started, failed = f"{run.started_at.astimezone():%b %d %H:%M}", Text(f"{run.calls.failed or ''}", "red")
        cells = run.run_id, status_cell(run.status), started, progress_of(run.calls), failed, cost_of(run.usage)
        return in_columns(self.columns, cells, width)

    def chosen_run(self) -> RunHandle | None:
        return self._client.run(self._runs[self.cursor].run_id) if self.cursor < len(self._runs) else None

    def opened(self) -> Page | None:
        return PhasesPage(Watched(handle)) if (handle := self.chosen_run()) else None


class PhasesPage(Page):
    columns = (Column("Phase", 22), Column("", 20), Column("Ended", 15, True), Column("Cost", 14, True), Column("", 0))
    run: Watched

    async def load(self) -> None:
        await self.run.load()

    def heading(self) -> Text:
        return status_lines(self.run.summary)

    def count(self, width: int) -> int:
        return bool(self.run.summary.units) + 1 + len(self.run.summary.phases)

    def row(self, index: int, width: int) -> Text:
        summary = self.run.summary
        if summary.units and index == 0:
            counts = unit_progress(summary.units)
            return in_columns(
                self.columns, ("Units", bar(counts), progress_of(counts), "", states_of(summary.units)), width
            )
        part = self._phase_at(index) or PhaseSummary("All calls", summary.calls, {}, summary.usage)
        cells = (
            part.title or NO_PHASE,
            bar(part.calls),
            progress_of(part.calls),
            cost_of(part.usage),
            troubles_of(part.calls),
        )
        return in_columns(self.columns, cells, width)

    def footing(self) -> Text:
        summary = self.run.summary
        lines = [
            Text(one_line(f"Failed: {f'#{each.call} ' if each.call else ''}{each.label}: {each.message}", 300), "red")
            for each in summary.failures[:_MOST_FAILURES]
        ]
        lines += [status_cell("problem", problems_of(summary))] if summary.problems else []
        lines += [Text(one_line(event["message"], 300), "dim") for event in self.run.roster.logs[-_MOST_LOGS:]]
        return Text("\n").join([*lines, Text(one_line(summary.ui_url or "", 300), "dim")])

    def opened(self) -> Page:
        if self.run.summary.units and self.cursor == 0:
            return UnitsPage(self.run)
        if phase := self._phase_at(self.cursor):
            return CallsPage(self.run, phase.title or NO_PHASE, lambda call: (call.phase or None) == phase.title)
        return CallsPage(self.run, "All calls", lambda _: True)

    def _phase_at(self, index: int) -> PhaseSummary | None:
        first = 2 if self.run.summary.units else 1
        return self.run.summary.phases[index - first] if index >= first else None


class UnitsPage(Page):
    columns = (
        Column("Unit", 0),
        Column("State", 9),
        Column("Attempts", 8, True),
        Column("Cost", 9, True),
        Column("Commit", 7),
    )
    filters = tuple(dict.fromkeys([*UNFINISHED_STATES, *UNIT_STATES]))
    run: Watched

    def __init__(self, run: Watched) -> None:
        super().__init__(run)
        self._units: list[Unit] = []
        self._made_for: tuple[int, str | None] | None = None

    async def load(self) -> None:
        await self.run.load()
        if (state := (self.run.roster.seq, self.filter)) == self._made_for:
            return
        fresh = await self.run.handle.units(state=self.filter or ())
        chosen = self._chosen() if self._made_for and self._made_for[1] == self.filter else None
        self._made_for, self._units = state, fresh
        if chosen:
            self.cursor = next((at for at, unit in enumerate(fresh) if unit.key == chosen.key), self.cursor)

    def heading(self) -> Text:
        return _list_heading(self.run, "Units", len(self._units), self.filter)

    def count(self, width: int) -> int:
        return len(self._units)

    def row(self, index: int, width: int) -> Text:
        unit = self._units[index]
        name = Label(unit.key, unit.note)
        cost = dollars(unit.cost_usd) if unit.cost_usd else ""
        cells = name, status_cell(unit.state), f"{unit.attempts or ''}", cost, (unit.commit or "")[:7]
        return in_columns(self.columns, cells, width)

    def footing(self) -> Text:
        unit = self._chosen()
        return status_cell(unit.state, unit.note) if unit and unit.note else Text()

    def opened(self) -> Page | None:
        unit = self._chosen()
        return CallsPage(self.run, unit.key, lambda call: call.unit == unit.key) if unit else None

    def _chosen(self) -> Unit | None:
        return self._units[self.cursor] if self.cursor < len(self._units) else None


class CallsPage(Page):
    columns = (
        Column("Call", 7, True),
        Column("Status", 12),
        Column("Label", 0),
        Column("Model", 18),
        Column("Queue", 7, True),
        Column("Work", 7, True),
        Column("Cost", 14, True),
    )
    filters = ("running", "failed", "problem", "queued", "succeeded", "reused", "skipped", "cancelled")
    run: Watched

    def __init__(self, run: Watched, title: str, belongs: Callable[[CallInfo], bool]) -> None:
        super().__init__(run)
        self._title, self._belongs = title, belongs
        self._calls: list[CallInfo] = []
        self._made_for: tuple[int, str | None, bool] | None = None

    async def load(self) -> None:
        await self.run.load()
        if (state := (self.run.roster.seq, self.filter, self.run.summary.has_ended)) == self._made_for:
            return
        chosen = self.chosen_call() if self._made_for and self._made_for[1] == self.filter else None
        self._made_for, self._calls = state, list(filter(self._belongs, self.run.roster.calls.values()))
        if self.filter:
            self._calls = [call for call in self._calls if self.filter in (call.standing, call.reused and "reused")]
        if chosen:  # keeps the same call selected as rows above it come and go
            self.cursor = bisect_left(self._calls, chosen.call, key=lambda call: call.call)

    def heading(self) -> Text:
        return _list_heading(self.run, self._title, len(self._calls), self.filter)

    def count(self, width: int) -> int:
        return len(self._calls)

    def row(self, index: int, width: int) -> Text:
        call = self._calls[index]
        queued, worked = call.seconds_at(time.time())
        label = Label(call.label, call.failure.message if call.failure else None, "red")
        times = ("", "") if call.reused else (duration(queued), duration(worked) if call.started_at else "")
        cost = cost_of(call.usage) if call.usage.requests else ""
        cells = f"#{call.call}", status_cell(call.standing, call.problem), label, call.model or call.kind, *times, cost
        return in_columns(self.columns, cells, width)

    def footing(self) -> Text:
        call = self.chosen_call()
        return Text(one_line(f"#{call.call}: {call.failure.message}", 400), "red") if call and call.failure else Text()

    def chosen_call(self) -> CallInfo | None:
        return self._calls[self.cursor] if self.cursor < len(self._calls) else None

    def opened(self) -> Page | None:
        return CallPage(self.run, call) if (call := self.chosen_call()) else None


class CallPage(Page):
    has_cursor = False
    run: Watched

    def __init__(self, run: Watched, call: CallInfo) -> None:
        super().__init__(run)
        self._detail, self._is_whole = CallDetail(call), False
        self._passages: list[tuple[str, str]] = []
        self._wrapped: dict[tuple[str, str, int], list[Text]] = {}
        self._lines: tuple[int, list[Text]] = 0, []

    async def load(self) -> None:
        await self.run.load()
        if not self._is_whole:
            self._detail = await self.run.handle.show(self._detail.info.call)
            self._is_whole, self._passages, self._lines = (
                not self._detail.info.is_open,
                [*passages_of(self._detail)],
                (0, []),
            )

    def heading(self) -> Text:
        title, _, facts = heading_of(self._detail).partition("\n")
        return Text.assemble(status_lines(self.run.summary), "\n", (title, "bold"), "\n", facts)

    def count(self, width: int) -> int:
        if width and width != self._lines[0]:
            self._lines = width, [line for role, text in self._passages for line in self._wrap(role, text, width)]
        return len(self._lines[1])

    def row(self, index: int, width: int) -> Text:
        return self._lines[1][index]

    def chosen_call(self) -> CallInfo:
        return self._detail.info

    def _wrap(self, role: str, text: str, width: int) -> list[Text]:
        if (key := (role, text, width)) not in self._wrapped:
            lines = Text(printable(text)).wrap(Console(), max(width - 2, 10), tab_size=4)
            self._wrapped[key] = [Text.assemble(" ", (line.plain, _STYLES[role])) for line in lines]
        return self._wrapped[key]


def _list_heading(run: Watched, title: str, count: int, chosen_filter: str | None) -> Text:
    return Text.assemble(
        status_lines(run.summary), "\n", (end_of(title, 60), "bold"), f"  {count:,} {chosen_filter or 'in all'}"
    )
