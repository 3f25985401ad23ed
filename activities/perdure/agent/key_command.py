"""Runs the user's api_key_command."""

import os
from pathlib import Path

from perdure.agent.provider import ProviderError
from perdure.workspace.sandbox.process import run_process

_COMMAND_SECONDS = 60


async def key_from(command: str) -> str:
    try:
        finished = await run_process(
            ["sh", "-c", command], cwd=Path.home(), env=os.environ, timeout=_COMMAND_SECONDS, keep=20_000
        )
    except OSError as error:
        raise ProviderError("credentials", f"api_key_command could not be run: {error}.") from None
    key = finished.stdout.strip()
    if finished.exit_code or len(key.split()) != 1:
        # The command's output is left out, since it may hold the key.
        raise ProviderError(
            "credentials", f"api_key_command gave no key (exit code {finished.exit_code}). Run it by hand to see why."
        )
    return key
