"""Writes text, tables and JSON to the terminal, with control characters escaped."""

import json
import sys
from collections.abc import Iterable, Sequence

import click

from perdure.common.errors import PerdureError
from perdure.common.text import printable
from perdure.common.values import to_plain


def tell(text: str) -> None:
    """Prints progress or an explanation to standard error."""
    click.echo(printable(text), err=True)


def show(text: str) -> None:
    click.echo(printable(text))


def show_json(value: object) -> None:
    click.echo(json.dumps(to_plain(value), indent=2 if sys.stdout.isatty() else None))


def show_error(code: str, error: PerdureError, *, as_json: bool) -> None:
    tell(f"perdure: {error}")
    if as_json:
        show_json({"error": {"code": code, "message": str(error)}})


def show_table(rows: Iterable[Sequence[str]]) -> None:
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    show("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table))
