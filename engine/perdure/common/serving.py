"""Serves a small HTTP application beside a process's real work."""

import ipaddress
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from perdure.common.errors import Refused


def listening_at(flag: str, address: str) -> socket.socket:
    """Returns a socket that listens on the IP:PORT that a flag gave. Raises Refused."""
    host, _, port = address.rpartition(":")
    try:
        ip = ipaddress.ip_address(host.strip("[]"))
        if not (port.isdecimal() and 0 < int(port) < 65536):
            raise ValueError(f"{port!r} is not a port")
        return socket.create_server((str(ip), int(port)), family=socket.AF_INET6 if ip.version == 6 else socket.AF_INET)
    except (ValueError, OSError) as error:
        raise Refused(f"{flag} {address} cannot be served: {error}. Give a free IP:PORT.") from None


@asynccontextmanager
async def serving(application: web.Application, listener: socket.socket) -> AsyncIterator[None]:
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)  # a path may hold a token
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()
