"""Accepts TCP connections, and copies bytes between them."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

_READ_BYTES = 1 << 16
_MAX_CONNECTIONS = 256
"""The most that one listener serves at once, so that a command cannot use up the worker's descriptors."""


@dataclass
class Stream:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    unread: bytes = b""
    """Bytes that have been looked at, and that the next read returns again."""

    async def read(self) -> bytes:
        data, self.unread = self.unread, b""
        return data or await self.reader.read(_READ_BYTES)

    async def write(self, data: bytes) -> None:
        if self.writer.is_closing():  # uvloop would raise RuntimeError
            raise ConnectionResetError("the connection was closed")
        self.writer.write(data)
        await self.writer.drain()

    async def __aenter__(self) -> "Stream":
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.writer.close()
        else:  # closing would wait for a peer that may never read
            self.writer.transport.abort()


async def splice(one: Stream, other: Stream) -> None:
    """Copies in both directions, until both have ended or either has failed."""

    async def copy(source: Stream, target: Stream) -> None:
        while data := await source.read():
            await target.write(data)
        if target.writer.can_write_eof() and not target.writer.is_closing():
            target.writer.write_eof()
        else:
            target.writer.close()

    with suppress(ExceptionGroup):  # a reset, which each side learns of when its connection is closed
        async with asyncio.TaskGroup() as both:
            both.create_task(copy(one, other))
            both.create_task(copy(other, one))


@asynccontextmanager
async def serving(listener: socket.socket, handle: Callable[[Stream], Awaitable[None]]) -> AsyncIterator[None]:
    """Passes each connection to `handle`. When the block is left, the listener and its connections are closed."""
    tasks: dict[asyncio.Task[None], Stream] = {}

    async def serve(client: Stream) -> None:
        with suppress(OSError):
            async with client:
                await handle(client)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(tasks) >= _MAX_CONNECTIONS or not server.is_serving():
            return writer.transport.abort()
        client = Stream(reader, writer)
        tasks[task := asyncio.create_task(serve(client))] = client
        return task.add_done_callback(tasks.pop)

    server = await asyncio.start_server(accept, sock=listener, backlog=_MAX_CONNECTIONS, start_serving=False)
    try:
        await server.start_serving()
        yield
    finally:
        server.close()
        for task, client in tasks.items():
            task.cancel()
            client.writer.transport.abort()
        await asyncio.gather(*tasks, return_exceptions=True)
