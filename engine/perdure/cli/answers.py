"""Turns what a person types into the answer to a run's question."""

from contextlib import suppress
from typing import TYPE_CHECKING

from perdure.cli.render.terminal import tell
from perdure.common.errors import Refused
from perdure.common.values import Json, JsonObject, parse_json

if TYPE_CHECKING:
    from perdure.client import RunHandle

_YES_OR_NO = {"y": True, "yes": True, "n": False, "no": False}


def value_for(text: str, question: JsonObject | None) -> Json:
    """Returns the first reading of `text` that fits the question: as JSON, as plain text, or as yes or no."""
    from perdure.script.schema import Schema

    readings: list[Json] = [text, _YES_OR_NO.get(text.strip().lower(), text)]
    with suppress(ValueError):
        readings.insert(0, parse_json(text))
    schema = Schema(question["schema"] if question and question.get("schema") is not None else True)
    return next((reading for reading in readings if not schema.faults(reading)), readings[0])


def typed_value(text: str, question: JsonObject) -> Json:
    """Returns the answer for text typed at a prompt, where an empty line chooses the default."""
    return question["default"] if not text and "default" in question else value_for(text, question)


async def answer_typed(handle: "RunHandle", question: JsonObject, text: str) -> bool:
    """Sends text typed at a prompt as the answer, and returns whether it was accepted."""
    try:
        await handle.answer(typed_value(text, question), question=question["id"])
    except Refused as error:
        tell(str(error))
        return False
    return True
