"""One MCP server, started when it is first needed and again after it has died."""

import asyncio
import os
import re
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import IO, Literal, TextIO, TypeVar, cast

import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CONNECTION_CLOSED

from perdure.common.clock import awake_timeout
from perdure.common.text import one_line
from perdure.tools.mcp.config import Server
from perdure.tools.mcp.odd_roots import hide_odd_roots
from perdure.tools.tool import ToolError
from perdure.workspace.sandbox.process import basic_variables

T = TypeVar("T")
_START_SECONDS = 120.0  # npx and uvx fetch a server the first time
_QUIET_SECONDS = 10.0
_SHORTEST_SECRET = 8
# A server that hangs does not notice that its input has closed, so its group is killed once it or the worker is gone.
_LIFELINE = (
    '( (while kill -0 "$0" && kill -0 $$; do sleep 1; done; kill -9 0) </dev/null >/dev/null 2>&1 & ); exec "$@"'
)


class Connection:
    """A connection to one server. A dedicated task holds the SDK's client, which must exit in the task it entered."""

    def __init__(self, name: str, server: Server, cwd: str, shell: Mapping[str, str], secrets: list[str]) -> None:
        self.server, self._name, self._cwd, self._shell = server, name, cwd, shell
        given = [*secrets, *map(str, server.env.values()), *" ".join(server.headers.values()).split(), server.url]
        self._secrets = sorted((each for each in given if len(each) >= _SHORTEST_SECRET), key=len, reverse=True)
        self._ready: asyncio.Future[Client | str] | None = None
        """The client, or why there is none."""
        self._holders: dict[asyncio.Future[Client | str], asyncio.Task[None]] = {}
        self._heard_at = 0.0

    async def ask(self, request: Callable[[Client], Awaitable[T]]) -> T:
        """Sends a request, connecting first if necessary. Raises ToolError."""
        ready, client = await self._connected()
        # Probe after an idle period. If the call itself found the server dead, its outcome would be unknown.
        if time.time() - self._heard_at > _QUIET_SECONDS and await _probe(client) == "gone":
            self._drop(ready)
            ready, client = await self._connected()
        try:
            async with awake_timeout(seconds := self.server.timeout / 1000):
                answer = await request(client)
            self._heard_at = time.time()
            return answer
        except TimeoutError:
            cause = f"gave no answer in {seconds:g} s"
            if await _probe(client) == "alive":  # only this call is stuck, and others may be in progress
                raise ToolError(f"The MCP server {self._name} {cause}. The call's outcome is unknown.") from None
        except Exception as error:
            if isinstance(error, MCPError) and error.code != CONNECTION_CLOSED and await _probe(client) == "alive":
                raise ToolError(f"The MCP server {self._name} refused the call: {self._in_words(error)}") from None
            cause = f"failed ({self._in_words(error)})"
        self._drop(ready)
        raise ToolError(f"The MCP server {self._name} {cause}. The call's outcome is unknown. The next one reconnects.")

    async def close(self) -> None:
        holders = dict(self._holders)
        for ready in holders:
            self._drop(ready)
        await asyncio.gather(*holders.values(), return_exceptions=True)

    async def _connected(self) -> "tuple[asyncio.Future[Client | str], Client]":
        if self._ready not in self._holders or self._ready is None:
            self._ready = asyncio.get_running_loop().create_future()
            self._holders[self._ready] = asyncio.create_task(self._hold(self._ready))
        if isinstance(client := await asyncio.shield(ready := self._ready), str):
            raise ToolError(f"The MCP server {self._name} could not be reached: {client}")
        return ready, client

    def _drop(self, ready: "asyncio.Future[Client | str]") -> None:
        if self._ready is ready:
            self._ready = None
            if holder := self._holders.get(ready):
                holder.cancel()

    async def _hold(self, ready: "asyncio.Future[Client | str]") -> None:
        cause = "it was closed."
        try:
            with tempfile.TemporaryFile() as errors:
                try:
                    async with asyncio.timeout(_START_SECONDS) as patience, self._client(errors) as client:
                        patience.reschedule(None)
                        self._heard_at = time.time()
                        ready.set_result(client)
                        await asyncio.Future()
                except Exception as error:
                    silence = isinstance(error, TimeoutError) and f"it was silent for {_START_SECONDS:g} s"
                    cause = f"{silence or self._in_words(error)}. {self._redacted(_end_of(errors))}".strip()
        finally:
            del self._holders[ready]
            if not ready.done():
                ready.set_result(cause)

    @asynccontextmanager
    async def _client(self, errors: IO[bytes]) -> AsyncIterator[Client]:
        server = self.server

        async def note_refusal(response: httpx2.Response) -> None:
            if response.status_code in (401, 403):  # the SDK's error leaves the status out
                errors.write(b"It answered %d: check its token. " % response.status_code)

        timeout, hooks = httpx2.Timeout(30, read=None), {"response": [note_refusal]}
        async with httpx2.AsyncClient(headers=server.headers, timeout=timeout, event_hooks=hooks) as http:
            if server.type == "sse":
                transport = sse_client(server.url, server.headers, sse_read_timeout=86_400)
            elif server.url:
                transport = streamable_http_client(server.url, http_client=http)
            else:
                argv = ["-c", _LIFELINE, str(os.getpid()), server.command, *server.args]
                env = {**basic_variables(), **self._shell, **{name: str(value) for name, value in server.env.items()}}
                started = StdioServerParameters(command="/bin/sh", args=argv, env=env, cwd=self._cwd)
                transport = stdio_client(started, cast(TextIO, errors))
            async with Client(
                transport, cache=None, validate_tool_results=False, middleware=[hide_odd_roots]
            ) as client:
                yield client

    def _in_words(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        return self._redacted(str(error) or type(error).__name__)

    def _redacted(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[hidden]")
        return one_line(re.sub(r"(https?://)\S+", r"\1...", text)[-1000:], 1000)  # a URL may hold an encoded secret


async def _probe(client: Client) -> Literal["alive", "silent", "gone"]:
    """Checks whether a server responds. A silent server may only be busy with another call."""
    try:
        await asyncio.wait_for(client.list_tools(), 5)
    except Exception as error:
        return "silent" if isinstance(error, TimeoutError) else "gone"
    return "alive"


def _end_of(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - 20_000))
    return file.read().decode(errors="replace")
