"""Follows a run in the foreground: shows its progress, stops it on Ctrl-C, and reports how it ended."""

import asyncio
import select
import sys
from contextlib import aclosing, suppress
from datetime import UTC, datetime, timedelta

import click

from perdure.cli.answers import answer_typed
from perdure.cli.render.progress import Narrator, progress
from perdure.cli.render.summary import report
from perdure.cli.render.summary_lines import described
from perdure.cli.render.terminal import show, show_json, tell
from perdure.client import RunHandle, Summary
from perdure.common.errors import Refused
from perdure.common.values import JsonObject
from perdure.views.next_steps import question_in_words

_WORTH_WAITING = timedelta(minutes=1)


async def announce(handle: RunHandle, *, as_json: bool) -> int:
    summary = await handle.status()
    if as_json:
        show_json(summary)
    else:
        show(handle.id)
    with suppress(Refused):  # the run is in another store
        for warning in await handle.warnings():
            tell(f"warning: {warning}")
    tell(
        f"Started. {summary.ui_url or ''}\nTo follow it: perdure watch {handle.id}\nFor its result: perdure result {handle.id} --wait"
    )
    return 0


async def narrate(handle: RunHandle, *, as_json: bool) -> None:
    """Prints a line for each change until the run ends, however long it is paused."""
    narrator = Narrator(routine=True)
    async with aclosing(handle.updates()) as updates:
        async for update in updates:
            if lines := narrator.lines(update):
                tell("\n".join(lines))
    if as_json:
        show_json(update.summary)
    else:
        show(described(update.summary))


async def follow(
    handle: RunHandle,
    *,
    as_json: bool,
    stop_on: asyncio.Event | None = None,
    pointer: str | None = None,
    full: bool = False,
) -> int:
    """Shows a run's progress until it ends or needs a person, and returns the exit code.

    Pass `stop_on` for a run that the caller started. It is followed from its beginning, and stopped if the event is
    set. `pointer` and `full` are those of `report`.
    """
    can_ask = sys.stdin.isatty() and sys.stderr.isatty()
    asked: set[int] = set()

    def needs_attention(summary: Summary) -> bool:
        if stop_on and stop_on.is_set():
            return True
        if can_ask and summary.status in ("running", "waiting"):
            return any(question["id"] not in asked for question in summary.questions)
        return summary.status != "running" and not _expires_soon(summary)

    async with aclosing(handle.updates(from_start=stop_on is not None)) as updates:
        narrator = Narrator(routine=not sys.stderr.isatty())
        while True:
            with progress(narrator) as display:
                async for update in updates:
                    display(update)
                    if needs_attention(summary := update.summary):
                        break
            if stop_on and stop_on.is_set():
                return await report(handle, await handle.stop(), as_json=as_json)
            if not can_ask or summary.status not in ("running", "waiting"):
                return await report(handle, summary, as_json=as_json, pointer=pointer, full=full)
            question = next(each for each in summary.questions if each["id"] not in asked)
            can_ask = await _ask(handle, question, stop_on)
            asked.add(question["id"])


def _expires_soon(summary: Summary) -> bool:
    """Whether the run is waiting on a question that is about to expire, and so will continue without a person."""
    soon = datetime.now(UTC) + _WORTH_WAITING
    return summary.status == "waiting" and any(
        each["expires"] and datetime.fromisoformat(each["expires"]) < soon for each in summary.questions
    )


async def _ask(handle: RunHandle, question: JsonObject, stop_on: asyncio.Event | None) -> bool:
    """Prompts until the question is closed, here or elsewhere. Returns False if the terminal has no more input."""
    tell(question_in_words(question))
    click.echo("> ", nl=False, err=True)
    while not (stop_on and stop_on.is_set()):
        if (await asyncio.to_thread(select.select, [sys.stdin], [], [], 0.5))[0]:
            if not (line := sys.stdin.readline()):
                return False
            if await answer_typed(handle, question, line.strip()):
                break
            click.echo("> ", nl=False, err=True)
        elif question not in (await handle.status()).questions:
            tell("\nThe question is no longer open.")
            break
    return True
