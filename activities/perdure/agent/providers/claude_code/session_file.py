"""Claude Code's own record of a session, which it writes shortly after it forwards each message."""

import asyncio
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from perdure.common.values import JsonObject

_TRIES, _PAUSE_SECONDS = 100, 0.02
_TAIL_BYTES = 2**20


class SessionFile:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._projects = Path(variables.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude") / "projects"
        self._file: Path | None = None

    async def reach(self, bookmark: JsonObject) -> None:
        """Waits until the file holds the bookmark. If it never does, a crash loses the session but no work."""
        for _ in range(_TRIES if bookmark else 0):
            if await asyncio.to_thread(self._holds, bookmark):
                return
            await asyncio.sleep(_PAUSE_SECONDS)

    def _holds(self, bookmark: JsonObject) -> bool:
        self._file = self._file or next(self._projects.glob(f"*/{bookmark['session']}.jsonl"), None)
        if self._file:
            with suppress(OSError), self._file.open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
                return str(bookmark["message"]).encode() in file.read()
        return False
