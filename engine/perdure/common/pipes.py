"""Reads a pipe without blocking the event loop."""

import asyncio
from collections.abc import AsyncIterator

_LONGEST_LINE = 16 << 20


async def lines_of(descriptor: int) -> AsyncIterator[bytes]:
    """Yields the lines of a pipe until it closes."""
    reader = asyncio.StreamReader(limit=_LONGEST_LINE)
    with open(descriptor, "rb", buffering=0) as pipe:
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), pipe
        )
        try:
            async for line in reader:
                yield line
        finally:
            transport.close()
