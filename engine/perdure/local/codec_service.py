"""The codec endpoint of the local Temporal UI. It listens on loopback, at a URL that cannot be guessed."""

import asyncio
import secrets
from urllib.parse import urlsplit

import structlog

from perdure.local.server import LOOPBACK, listen
from perdure.settings.config import Config
from perdure.settings.home import Home

log = structlog.get_logger()


class CodecService:
    def __init__(self, home: Home, config: Config, last_url: str | None) -> None:
        """It keeps the last URL if it can, since a page that is open can send no signal without its endpoint."""
        last = urlsplit(last_url or "")
        self._home, self._config, self._listener = home, config, listen(last.port or 0)
        port = self._listener.getsockname()[1]
        self._token = last.path.strip("/") if port == last.port else secrets.token_urlsafe(24)
        self.url = f"http://{LOOPBACK}:{port}/{self._token}"

    async def serve(self, namespace: str) -> None:
        with self._listener:
            await self._first_caller()  # the server is slow to import, and most runs are never looked at
            try:
                from perdure.codec.endpoint import serve

                await serve(self._listener, self._home, self._config, namespace, self._token)
            except Exception:
                log.exception("codec.failed")
        await asyncio.Future()  # runs do not depend on it, so the other services go on

    async def _first_caller(self) -> None:
        loop, has_called = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._listener, has_called.set)
        try:
            await has_called.wait()
        finally:
            loop.remove_reader(self._listener)
