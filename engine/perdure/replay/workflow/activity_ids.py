"""The ids that the Temporal UI shows for activities. A call's id is its number, and no other looks like a number."""

import re

from perdure.common.values import Json
from perdure.model.calls import Call

_OF_A_CALL = re.compile(r"#?([0-9]{1,9})(?:-restart-[0-9]+)?")


def id_of_call(call: Call) -> str:
    """A restarted call needs another id, because its cancelled activity may still be open."""
    return f"{call.id.number}-restart-{call.restarts}" if call.restarts else str(call.id.number)


def id_of_other(name: str, count: int) -> str:
    return f"{name.removeprefix('perdure.')}-{count}"


def call_number_in(shown: Json) -> int | None:
    found = _OF_A_CALL.fullmatch(str(shown).strip()) if isinstance(shown, int | str) else None
    return int(found[1]) if found else None
