"""answer and inbox, and asking at the terminal."""

import shlex
from typing import TYPE_CHECKING

import click

from perdure.cli.answers import value_for
from perdure.cli.command import command, connect
from perdure.cli.completion import run_argument
from perdure.cli.render.terminal import show, show_json
from perdure.common.text import one_line
from perdure.common.values import readable_json

if TYPE_CHECKING:
    from perdure.client import Summary


@command("answer")
@run_argument
@click.argument("value")
@click.option("--question", type=int, metavar="ID", help="Which one, if several are open.")
async def answer(run: str, value: str, question: int | None, as_json: bool) -> None:
    """Answer a run's question. VALUE is JSON, plain text, or yes or no."""
    handle = (await connect()).run(run)
    asked = next((each for each in (await handle.status()).questions if question in (None, each["id"])), None)
    summary = await handle.answer(value_for(value, asked), question=question)
    if as_json:
        show_json(summary)
    else:
        show(f"Answered. For the result: perdure result {shlex.quote(handle.id)} --wait")


@command("inbox")
@click.option("--dismiss", metavar="RUN", multiple=True, help="Take a run that you have seen out of it.")
@click.option("--clear", is_flag=True, help="Dismiss them all. Runs that are paused or have a question stay.")
async def inbox(dismiss: tuple[str, ...], clear: bool, as_json: bool) -> None:
    """List the runs that need a person. They are paused, asking, or scheduled and with a failure or a finding."""
    client = await connect()
    for run in [each.run_id for each in await client.inbox()] if clear else dismiss:
        await client.run(run).dismiss()
    summaries = await client.inbox()
    if as_json:
        show_json(summaries)
    else:
        show("\n\n".join(map(_entry, summaries)) or "Nothing needs you.")


def _entry(summary: "Summary") -> str:
    from perdure.views.next_steps import needs_of

    run = shlex.quote(summary.run_id)
    lines = [f"{summary.run_id} {summary.status}", needs_of(summary)]
    if summary.result is not None:
        lines += [one_line(readable_json(summary.result), 200), f"For all of it: perdure result {run}"]
    if summary.has_ended:
        lines.append(f"Once you have seen it: perdure inbox --dismiss {run}")
    return "\n".join(filter(None, lines))


COMMANDS = (answer, inbox)
