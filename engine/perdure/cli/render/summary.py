"""Prints a run's result and summary: laid out on a stream that is a terminal, and in their plain form on any other."""

import shlex
import sys
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import click

from perdure.cli.exit_codes import EXIT_CODES, FOUND
from perdure.cli.render.summary_lines import described
from perdure.cli.render.terminal import show, show_json, tell
from perdure.common.errors import PerdureError, Refused
from perdure.common.text import well_formed
from perdure.common.values import Json, readable_json
from perdure.model.summary import Summary

if TYPE_CHECKING:
    from perdure.cli.render.screen import Screen
    from perdure.client import RunHandle


async def report(
    handle: "RunHandle", summary: Summary, *, as_json: bool, pointer: str | None = None, full: bool = False
) -> int:
    """Prints the result to standard output and everything else to standard error, and returns the exit code.

    With a `pointer`, it prints only that part of the result.
    """
    has_value = summary.has_returned or (summary.has_ended and summary.checkpoint is not None)
    value = summary.result if summary.has_returned else summary.checkpoint
    if pointer is not None and has_value:
        part = _part(summary.run_id, value, pointer)
        if not summary.has_returned:
            tell(f"{described(summary)}\nThe run has no result, so this is from its last checkpoint.")
        show_json(part) if as_json else _show_value(part, None)
    elif as_json:
        tell(described(summary))
        show_json(summary)
    else:
        comes_first = sys.stdout.isatty()
        if has_value and comes_first:  # so that the summary is what stays on the screen
            if not summary.has_returned:
                show("The last checkpoint:")
            _show_value(value, None if full else summary.run_id)
        if sys.stderr.isatty() and not full:
            await _show_ending(handle, summary, follows_text=has_value and comes_first)
        else:
            tell(described(summary, full=full))
        if has_value and not comes_first:
            _show_value(value, None)
    return FOUND if summary.status == "completed" and summary.found else EXIT_CODES[summary.status]


def show_summary(summary: Summary, as_json: bool) -> None:
    if as_json:
        show_json(summary)
    elif sys.stdout.isatty():
        screen = _screen()
        if has_checkpoint := summary.checkpoint is not None and not summary.has_returned:
            screen.show_checkpoint(summary)
        screen.show_summary(summary, follows_text=has_checkpoint)
        if summary.ui_url:
            show(summary.ui_url)
    else:
        show("\n".join(filter(None, [described(summary), summary.ui_url])))


def _show_value(value: Json, cut_for: str | None) -> None:
    """`cut_for` is the id of the run, if a terminal is to get only the start of what is long."""
    if sys.stdout.isatty():
        _screen().show_value(value, partial(_command_for, cut_for) if cut_for else None)
    else:
        text = value if isinstance(value, str) else readable_json(value, indent=2)
        click.echo(well_formed(text), color=True)  # a pipe gets it unchanged


async def _show_ending(handle: "RunHandle", summary: Summary, *, follows_text: bool) -> None:
    screen, diff = _screen(stderr=True), None
    with suppress(PerdureError):  # the run may be in another store, and its summary matters more
        diff = await handle.diff(patches=False)
    if not summary.has_ended and (follows_text := summary.checkpoint is not None):
        screen.show_checkpoint(summary)
    screen.show_summary(summary, diff, follows_text=follows_text)


def _screen(*, stderr: bool = False) -> "Screen":
    from perdure.cli.render.screen import Screen  # slow to import

    return Screen(stderr=stderr)


def _command_for(run_id: str, pointer: str) -> str:
    can_be_typed = 0 < len(pointer) <= 100 and pointer.isprintable()
    return f"perdure result {shlex.quote(run_id)} {shlex.quote(pointer) if can_be_typed else '--full'}"


def _part(run_id: str, value: Json, pointer: str) -> Json:
    from perdure.replay.core.findings import value_at

    try:
        return value_at(pointer, value)
    except LookupError:
        raise Refused(
            f"The result of {run_id} has nothing at {pointer}. To see what it has: perdure result {shlex.quote(run_id)}",
            code="invalid_option",
        ) from None
