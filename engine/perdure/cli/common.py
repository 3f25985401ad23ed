"""What all commands share: `--json`, exit codes, and how text reaches the terminal."""

import errno
import functools
import inspect
import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from perdure.common.errors import PerdureError, Refused, Unreachable
from perdure.common.text import printable
from perdure.common.values import to_plain

if TYPE_CHECKING:
    from perdure.client import Client, Summary

EXIT_CODES = {"completed": 0, "failed": 1, "degraded": 3, "stopped": 4, "paused": 5, "waiting": 5, "running": 6}
NOT_STARTED = 2
OUT_OF_REACH = 6
FOUND = 7


def tell(text: str) -> None:
    """Progress and explanations, to standard error."""
    click.echo(printable(text), err=True)


def show(text: str) -> None:
    click.echo(printable(text))


def show_json(value: object) -> None:
    click.echo(json.dumps(to_plain(value), indent=2 if sys.stdout.isatty() else None))


def show_summary(summary: "Summary", as_json: bool) -> None:
    from perdure.cli.reporting import described  # slow to import

    if as_json:
        show_json(summary)
    else:
        show("\n".join(filter(None, [described(summary), summary.ui_url])))


def show_error(code: str, error: PerdureError, *, as_json: bool) -> None:
    tell(f"perdure: {error}")
    if as_json:
        show_json({"error": {"code": code, "message": str(error)}})


def show_table(rows: Iterable[Sequence[str]]) -> None:
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    show("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table))


async def connect() -> "Client":
    from perdure.client import Client

    return await Client.connect(on_notice=tell)


def _in_words(error: OSError) -> PerdureError:
    """For a fault of the machine, which any step of any command can meet."""
    try:
        os.getcwd()
    except FileNotFoundError:
        return Refused("The current folder has been deleted. Change to one that exists.")
    cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    # Not a refusal, since a run may have begun.
    return Unreachable(f"{cause}. {'Free some space, and try again.' if is_full else 'For more, see: perdure doctor'}")


def command(name: str) -> Callable[[Callable[..., Any]], click.Command]:
    """The function takes `as_json`, may be async, and may return an exit code."""

    def decorate(function: Callable[..., Any]) -> click.Command:
        @functools.wraps(function)
        def invoke(**given: Any) -> None:
            try:
                code = function(**given)
                if inspect.iscoroutine(code):
                    import asyncio

                    code = asyncio.run(code)
            except BrokenPipeError:  # Click leaves quietly
                raise
            except (PerdureError, OSError) as error:
                fault = _in_words(error) if isinstance(error, OSError) else error
                name, code = (
                    ("unreachable", OUT_OF_REACH) if isinstance(fault, Unreachable) else ("refused", NOT_STARTED)
                )
                with suppress(OSError):  # the fault may be that the output's own disk is full
                    show_error(name, fault, as_json=given["as_json"])
            sys.exit(code)

        made = click.command(name)(invoke)
        made.params.append(click.Option(["--json", "as_json"], is_flag=True, help="Print JSON."))
        return made

    return decorate
