"""What all commands share: `--json`, the explanation of their arguments, and the handling of errors."""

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

PLACEHOLDERS = {
    "RUN": 'RUN is a run\'s id, a unique prefix of one, or "last".',
    "SOURCE": "SOURCE is a script's file, or the name of a saved or bundled workflow.",
    "CALL": "CALL is the number of a call, counted from 1.",
}
"""The sentence that ends the help of every command that takes the argument."""


async def connect() -> "Client":
    from perdure.client import Client

    return await Client.connect(on_notice=tell)


def _explained(error: OSError) -> PerdureError:
    """Converts an operating system error, which any step of any command can meet, into an error for the user."""
    try:
        os.getcwd()
    except FileNotFoundError:
        return Refused("The current folder has been deleted. Change to one that exists.")
    cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    # This is not a refusal, since a run may have started.
    return Unreachable(f"{cause}. {'Free some space, and try again.' if is_full else 'For more, see: perdure doctor'}")


def command(name: str) -> Callable[[Callable[..., Any]], click.Command]:
    """Returns a decorator that makes a command of a function, with its docstring's first line as the summary.

    The function takes `as_json`, may be async, and may return an exit code.
    """

    def decorate(function: Callable[..., Any]) -> click.Command:
        @functools.wraps(function)
        def invoke(**given: Any) -> None:
            try:
                code = function(**given)
                if inspect.iscoroutine(code):
                    import asyncio

                    code = asyncio.run(code)
            except BrokenPipeError:  # Click exits quietly
                raise
            except (PerdureError, OSError) as error:
                fault = _explained(error) if isinstance(error, OSError) else error
                name, code = (
                    ("unreachable", OUT_OF_REACH) if isinstance(fault, Unreachable) else ("refused", NOT_STARTED)
                )
                with suppress(OSError):  # the output may itself be on the full disk
                    show_error(name, fault, as_json=given["as_json"])
            sys.exit(code)

        made = click.command(name)(invoke)
        made.params.append(click.Option(["--json", "as_json"], is_flag=True, help="Print the output as JSON."))
        made.short_help = (made.help or "").partition("\n")[0]  # Click would otherwise truncate it
        made.epilog = "\n\n".join(filter(None, (PLACEHOLDERS.get(each.human_readable_name) for each in made.params)))
        return made

    return decorate
