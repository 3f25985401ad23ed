"""The live view's Textual app: its layout, its refreshing, and what each key does."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Footer, Static

from perdure.cli.answers import typed_value
from perdure.cli.render.fitting import end_of
from perdure.cli.watch.cells import in_columns
from perdure.cli.watch.pages import Page, PhasesPage, RunsPage, Watched
from perdure.cli.watch.prompts import Ask, Confirm
from perdure.cli.watch.rows import Rows
from perdure.client import CallInfo, Client, PerdureError, Refused, RunHandle
from perdure.common.text import printable
from perdure.views.costs import next_ceiling
from perdure.views.next_steps import question_in_words

_REFRESH_SECONDS = 0.5


class Watch(App[None]):
    CSS_PATH = "watch.tcss"
    ENABLE_COMMAND_PALETTE = False
    TITLE = "perdure"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,right", "open", "open"),
        Binding("escape,left", "up", "back"),
        Binding("f", "filter", "filter"),
        Binding("p", "pause", "pause/unpause"),
        Binding("x", "stop", "stop"),
        Binding("k", "skip", "skip"),
        Binding("r", "restart", "restart"),
        Binding("a", "answer", "answer"),
        Binding("s", "save", "save"),
        Binding("q", "quit", "quit"),
        Binding("ctrl+c", "quit", show=False, priority=True),
    ]

    def __init__(self, client: Client, run: RunHandle | None) -> None:
        super().__init__()
        self._pages: list[Page] = [RunsPage(client), *([PhasesPage(Watched(run))] if run else [])]
        self._heading, self._columns, self._footing = (Static(id=name) for name in ("heading", "columns", "footing"))
        self._rows = Rows(self.page)
        self._is_stale = asyncio.Event()
        self._trouble = ""
        self._shape: tuple[Page, bool] | None = None
        """The page, and whether no call is selected. Together they decide which keys are offered."""

    @property
    def page(self) -> Page:
        return self._pages[-1]

    def compose(self) -> ComposeResult:
        yield from (self._heading, self._columns, self._rows, self._footing, Footer(compact=True))

    def on_mount(self) -> None:
        self.run_worker(self._keep_fresh())
        self._follow_calls()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        match action:
            case "skip" | "restart":
                return self.page.chosen_call() is not None
            case "filter":
                return bool(self.page.filters)
            case "open":
                return self.page.has_cursor
            case "up":
                return len(self._pages) > 1
        return True

    # Refreshing

    async def _keep_fresh(self) -> None:
        while True:
            self._is_stale.clear()
            try:
                await self.page.load()
                self._trouble = ""
            except PerdureError as error:
                self._trouble = str(error)
            self._draw()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_stale.wait(), _REFRESH_SECONDS)

    def _follow_calls(self) -> None:
        """Reads the run's calls in the background, so that the page does not wait for those of a large run."""

        async def follow(run: Watched) -> None:
            with suppress(PerdureError):  # the summary says what is wrong
                await run.handle.wake()
            while True:
                is_first = not run.roster.seq
                with suppress(PerdureError):
                    await run.handle.roster(run.roster)
                if is_first:
                    self._is_stale.set()
                await asyncio.sleep(_REFRESH_SECONDS)

        self.workers.cancel_group(self, "calls")
        if self.page.run:
            self.run_worker(follow(self.page.run), group="calls")

    def _draw(self) -> None:
        page, width = self.page, self._rows.scrollable_content_region.width
        self._heading.update(
            Text.assemble(page.heading(), (f"\n{printable(self._trouble)}" if self._trouble else "", "red"))
        )
        self._columns.update(in_columns(page.columns, [column.title for column in page.columns], width))
        self._footing.update(footing := page.footing())
        self._columns.display, self._footing.display = bool(page.columns), bool(footing)
        self._rows.show(page)
        if (shape := (page, page.chosen_call() is None)) != self._shape:
            self._shape = shape
            self.refresh_bindings()

    async def _navigate(self, pages: list[Page]) -> None:
        with suppress(PerdureError):  # the next refresh shows it
            await pages[-1].load()
        earlier, self._pages = self.page.run, pages
        if self.page.run is not earlier:
            self._follow_calls()
        self._draw()

    # Keys

    async def action_open(self) -> None:
        if page := self.page.opened():
            await self._navigate([*self._pages, page])

    async def action_up(self) -> None:
        await self._navigate(self._pages[:-1])

    async def action_filter(self) -> None:
        self.page.next_filter()
        await self._navigate(self._pages)

    def action_pause(self) -> None:
        async def pause(run: RunHandle) -> str | None:
            if (summary := await run.status()).status != "paused":
                await run.pause()
                return "Paused. What is in flight will finish."
            limit = None
            if "--max-cost" in (summary.reason or ""):
                example = f", such as {enough}" if (enough := next_ceiling(summary)) else ""
                question = f"{summary.reason}\nA new spending limit, in dollars{example}:"
                if not (typed := await self.push_screen_wait(Ask(question))):
                    return None
                try:
                    limit = float(typed.removeprefix("$"))
                except ValueError:
                    raise Refused(f"{typed!r} is not an amount. Type it like 25.") from None
            await run.unpause(max_cost=limit)
            return "Unpaused."

        self._steer(pause)

    def action_stop(self) -> None:
        async def stop(run: RunHandle) -> str | None:
            if not await self.push_screen_wait(Confirm(f"Stop {run.id}? What it has finished is kept for resume.")):
                return None
            return f"It is {(await run.stop()).status}."

        self._steer(stop)

    def action_skip(self) -> None:
        self._steer_call(RunHandle.skip, "Skip {}? The script gets null for it.", "Skipped {}.")

    def action_restart(self) -> None:
        self._steer_call(
            RunHandle.restart, "Restart {} from the beginning? Its changes to files stay.", "Restarted {}."
        )

    def action_answer(self) -> None:
        call = self.page.chosen_call()

        async def answer(run: RunHandle) -> str | None:
            if not (questions := (await run.status()).questions):
                raise Refused("No question is open.")
            question = next((each for each in questions if call and each["id"] == call.call), questions[0])
            refusal = ""
            while (typed := await self.push_screen_wait(Ask(question_in_words(question) + refusal))) is not None:
                try:
                    await run.answer(typed_value(typed, question), question=question["id"])
                except Refused as refused:
                    refusal = f"\n\n{refused}"
                else:
                    return "Answered."
            return None

        self._steer(answer)

    def action_save(self) -> None:
        async def save(run: RunHandle) -> str:
            return f"Saved {await run.save()}"

        self._steer(save)

    def _steer_call(self, act: Callable[[RunHandle, int], Awaitable[object]], question: str, done: str) -> None:
        async def steer(run: RunHandle, call: CallInfo) -> str | None:
            name = f"#{call.call} {end_of(call.label, 60)}"
            if not await self.push_screen_wait(Confirm(question.format(name))):
                return None
            await act(run, call.call)
            return done.format(name)

        if chosen := self.page.chosen_call():
            self._steer(lambda run: steer(run, chosen))

    def _steer(self, act: Callable[[RunHandle], Awaitable[str | None]]) -> None:
        async def steer(run: RunHandle) -> None:
            try:
                if done := await act(run):
                    self.notify(printable(done), markup=False)
            except PerdureError as error:
                self.notify(printable(str(error)), severity="error", markup=False, timeout=10)
            self._is_stale.set()

        if chosen := self.page.chosen_run():
            self.run_worker(steer(chosen))
