"""Errors that a person can act on. Each message names the cause and the remedy, and each code is for programs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

ErrorCode = Literal[
    "no_such_run",
    "ambiguous_run",
    "no_such_call",
    "no_such_unit",
    "no_such_schedule",
    "no_such_script",
    "invalid_script",
    "invalid_option",
    "invalid_args",
    "invalid_answer",
    "invalid_config",
    "not_granted",
    "no_credentials",
    "no_worker",
    "no_open_question",
    "still_open",
    "already_ended",
    "already_exists",
    "elsewhere",
    "closed",
    "refused",
    "unreachable",
    "unconfirmed",
    "no_result",
    "invalid_result",
    "draft_failed",
    "internal",
]
"""These are released names, which docs/programs.md explains."""


class PerdureError(Exception):
    """The base of every error that perdure raises on purpose."""

    code: ErrorCode = "internal"

    def __init__(self, *args: object, code: ErrorCode | None = None) -> None:
        super().__init__(*args)
        if code:
            self.code = code


class Refused(PerdureError):
    """The request or the setup is wrong, and nothing was started."""

    code: ErrorCode = "refused"


class Unreachable(PerdureError):
    """Temporal or the store did not answer. Trying again later may work."""

    code: ErrorCode = "unreachable"


@contextmanager
def refusing_as(code: ErrorCode) -> Iterator[None]:
    """Gives the code to each refusal inside a block or a plain function, unless it has a more exact one."""
    try:
        yield
    except Refused as refused:
        if refused.code == Refused.code:
            refused.code = code
        raise
