"""A run in Markdown, for the Temporal UI. Text from scripts and models goes in only as code, which stays text."""

from perdure.common.text import one_line
from perdure.script.model import Meta

_MOST_ROWS = 25
_MOST_BYTES = 18_000  # the UI takes 20 KB


def code(text: str, width: int) -> str:
    """In a table too, where a bar would end the cell."""
    return "`" + (one_line(text, width).replace("`", "'").replace("|", "¦") or " ") + "`"


def title(meta: Meta) -> str:
    """A summary has room for 200 bytes."""
    return code(one_line(f"{meta.name}: {meta.description}", 190).encode()[:190].decode(errors="ignore"), 190)


def arguments(args_json: str | None) -> str:
    return "" if args_json is None else f"**args** {code(args_json, 1500)}"
