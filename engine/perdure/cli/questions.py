"""answer and inbox, and asking at the terminal."""

import shlex
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from perdure.cli.common import command, connect, show, show_json, tell
from perdure.cli.completion import run_argument
from perdure.common.errors import Refused
from perdure.common.text import one_line
from perdure.common.values import Json, JsonObject, parse_json, readable_json

if TYPE_CHECKING:
    from perdure.client import RunHandle, Summary

_YES_OR_NO = {"y": True, "yes": True, "n": False, "no": False}


def value_for(text: str, question: JsonObject | None) -> Json:
    """The first reading of what was typed that fits the question: as JSON, as it stands, or as yes or no."""
    from perdure.script.schema import Schema

    readings: list[Json] = [text, _YES_OR_NO.get(text.strip().lower(), text)]
    with suppress(ValueError):
        readings.insert(0, parse_json(text))
    schema = Schema(question["schema"] if question and question.get("schema") is not None else True)
    return next((reading for reading in readings if not schema.faults(reading)), readings[0])


def typed_value(text: str, question: JsonObject) -> Json:
    """At a prompt, where an empty line takes the default."""
    return question["default"] if not text and "default" in question else value_for(text, question)


async def answer_typed(handle: "RunHandle", question: JsonObject, text: str) -> bool:
    """Whether it was accepted."""
    try:
        await handle.answer(typed_value(text, question), question=question["id"])
    except Refused as error:
        tell(str(error))
        return False
    return True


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
    from perdure.run.needs import needs_of

    run = shlex.quote(summary.run_id)
    lines = [f"{summary.run_id} {summary.status}", needs_of(summary)]
    if summary.result is not None:
        lines += [one_line(readable_json(summary.result), 200), f"For all of it: perdure result {run}"]
    if summary.has_ended:
        lines.append(f"Once you have seen it: perdure inbox --dismiss {run}")
    return "\n".join(filter(None, lines))


COMMANDS = (answer, inbox)
