"""Finds the program that makes sandboxes on this platform."""

import sys
from pathlib import Path

from perdure.common.errors import Refused
from perdure.settings.programs import BUBBLEWRAP

SEATBELT = Path("/usr/bin/sandbox-exec")


def no_sandbox(cause: str) -> Refused:
    return Refused(
        f"Agents cannot be sandboxed here: {cause}\n"
        "Fix that (perdure doctor checks it), or run without a sandbox: --permissions full-access"
    )


async def sandbox_program() -> Path:
    if sys.platform == "darwin":
        return SEATBELT
    try:
        return await BUBBLEWRAP.ensure()
    except Refused as error:
        raise no_sandbox(str(error)) from None
