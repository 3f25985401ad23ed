"""What all commands share: `--json`, exit codes, and how text reaches the terminal."""

import errno
import functools
import inspect
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from perdure.cli.exit_codes import NOT_STARTED, OUT_OF_REACH
from perdure.cli.render.terminal import show_error, tell
from perdure.common.errors import PerdureError, Refused, Unreachable

if TYPE_CHECKING:
    from perdure.client import Client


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
