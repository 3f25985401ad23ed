"""The commands for runs that need a person: answer and inbox."""

import shlex
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from perdure.cli.answers import value_for
from perdure.cli.command import command, connect
from perdure.cli.completion import run_argument
from perdure.cli.render.terminal import show, show_json, tell
from perdure.common.errors import Refused
from perdure.common.text import one_line
from perdure.common.values import readable_json

if TYPE_CHECKING:
    from perdure.client import Summary


@command("answer")
@run_argument
@click.argument("value")
@click.option("--question", type=int, metavar="ID", help="Choose the question to answer, if several are open.")
async def answer(run: str, value: str, question: int | None, as_json: bool) -> None:
    """Answer a run's question.

    VALUE is JSON, plain text, or yes or no.
    """
    handle = (await connect()).run(run)
    matching = [each for each in (await handle.status()).questions if question in (None, each["id"])]
    asked = matching[0] if len(matching) == 1 else None
    summary = await handle.answer(value_for(value, asked), question=asked["id"] if asked else question)
    if as_json:
        show_json(summary)
    else:
        show(f"Answered. For the result: perdure result {shlex.quote(handle.id)} --wait")


@command("inbox")
@click.option(
    "--dismiss", metavar="RUN", multiple=True, help="Remove this run from the inbox. This flag can be repeated."
)
@click.option("--clear", is_flag=True, help="Dismiss every run, except those that are paused or have an open question.")
async def inbox(dismiss: tuple[str, ...], clear: bool, as_json: bool) -> None:
    """List the runs that need your attention.

    These are runs that are paused or have an open question, and scheduled runs that had a failure or found something.
    """
    from perdure.client import Client

    notices: list[str] = []
    client = await Client.connect(on_notice=notices.append)
    for run in dismiss:
        await client.run(run).dismiss()
    for each in await client.inbox() if clear else ():
        with suppress(Refused):  # a run that is not in this store has nothing to dismiss
            await client.run(each.run_id).dismiss()
    summaries = await client.inbox()
    for notice in dict.fromkeys(notices):
        tell(notice)
    if as_json:
        show_json(summaries)
    else:
        show(
            "\n\n".join(map(_entry, summaries)) or f"Nothing{' that can be seen from here' * bool(notices)} needs you."
        )


def _entry(summary: "Summary") -> str:
    from perdure.views.next_steps import needs_of

    run = shlex.quote(summary.run_id)
    lines = [f"{summary.run_id} {summary.status}", needs_of(summary)]
    if summary.result is not None:
        lines += [one_line(readable_json(summary.result), 200), f"For all of it: perdure result {run}"]
    if summary.has_ended:
        lines.append(f"Once you have seen it: perdure inbox --dismiss {run}")
    return "\n".join(filter(None, lines))
