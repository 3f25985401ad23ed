"""The HTTP proxy through which commands reach the allowed hosts, and no others.

One server often answers for many names, so the proxy checks the name that a request asks the server for, as well as
where the connection goes. It does not decrypt anything.
"""

import asyncio
import re
import ssl
from collections.abc import Callable, Collection
from contextlib import suppress
from http import HTTPStatus

import h11

from perdure.model.hosts import WEB_PORTS, Endpoint, endpoints_in
from perdure.workspace.sandbox.http_peer import Headers, Peer, passed_on
from perdure.workspace.sandbox.streams import Stream, splice
from perdure.workspace.sandbox.upstream import connect, open_tunnel, proxy_for

_HTTP_URL = re.compile(r"http://(?:[^/?#@]*@)?(?P<authority>[^/?#]*)/?(?P<rest>.*)", re.IGNORECASE)
_TLS_HANDSHAKE = b"\x16"
_MAX_HELLO_BYTES = 1 << 16


class _Denied(Exception):
    """A request that the proxy will not pass on."""


class Proxy:
    def __init__(self, allowed: Collection[Endpoint], report: Callable[[str], None]) -> None:
        """`report` is told why a connection failed, because most clients do not show a proxy's answer."""
        self._allowed, self._report = allowed, report

    async def serve(self, stream: Stream) -> None:
        """Serves one request. The connection is then closed, so that every request is checked."""
        client = Peer(h11.SERVER, stream)
        try:
            request = await _request_from(client)
            await (self._tunnel if request.method == b"CONNECT" else self._fetch)(client, request)
        except _Denied as denied:
            await self._fail(client, HTTPStatus.FORBIDDEN, f"perdure refused a connection: {denied}")
        except (OSError, h11.ProtocolError) as error:
            if client.awaits_response and not stream.reader.at_eof():
                await self._fail(client, HTTPStatus.BAD_GATEWAY, f"perdure could not pass on a request: {error}.")

    async def forward(self, target: Endpoint, client: Stream) -> None:
        """Joins a connection to an allowed port of the machine's loopback, whatever its protocol."""
        try:
            server = await connect(target)
        except OSError as error:
            return self._report(f"perdure could not reach {target}: {error}.")
        async with server:
            return await splice(client, server)

    async def _fetch(self, client: Peer, request: h11.Request) -> None:
        if not (url := _HTTP_URL.fullmatch(request.target.decode())):
            raise _Denied("its proxy takes only CONNECT, and requests for a whole http:// URL.")
        target, path = self._checked(url["authority"], 80), f"/{url['rest']}"
        proxy = proxy_for(target, "http")
        async with await (proxy.connect() if proxy else connect(target)) as server:
            resource = f"http://{_authority(target)}{path}" if proxy else path
            await _exchange(client, request, server, target, resource, proxy.credentials if proxy else [])

    async def _tunnel(self, client: Peer, request: h11.Request) -> None:
        target = self._checked(request.target.decode(), 443)
        await client.receive()  # the end of the request
        async with await open_tunnel(target) as server:
            await client.send(h11.Response(status_code=200, reason="Connection established", headers=[]))
            inner = client.tunnel()
            inner.unread = await inner.read()
            if inner.unread.startswith(_TLS_HANDSHAKE):
                if not target.address and (name := await _server_name(inner)) != target.host:
                    raise _Denied(f"a tunnel to {target} asked the server for {name!r:.260}.")
                return await splice(inner, server)
            # Some clients, such as Node's fetch, use a tunnel for plain HTTP too.
            request = await _request_from(tunnelled := Peer(h11.SERVER, inner))
            if not request.target.startswith(b"/"):
                raise _Denied(f"a tunnel to {target} carried a request that names a host of its own.")
            return await _exchange(tunnelled, request, server, target, request.target.decode(), [])

    def _checked(self, authority: str, default_port: int) -> Endpoint:
        try:
            [target] = endpoints_in(authority, [default_port])
        except ValueError as error:
            raise _Denied(f"{authority!r:.260} is not understood, because {error}.") from None
        if target not in self._allowed:
            value = str(target).rpartition(":")[0] if target.port in WEB_PORTS else target
            raise _Denied(f"{target} is not allowed. The run would need --allow-host {value}")
        return target

    async def _fail(self, client: Peer, status: HTTPStatus, message: str) -> None:
        self._report(message)
        if client.awaits_response:
            body = f"{message}\n".encode()
            headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(body))), ("Connection", "close")]
            with suppress(h11.ProtocolError):  # the answer to HEAD may have no body
                await client.send(h11.Response(status_code=status, reason=status.phrase, headers=headers))
                await client.send(h11.Data(body), h11.EndOfMessage())


async def _request_from(client: Peer) -> h11.Request:
    request = await client.receive()
    assert isinstance(request, h11.Request)
    return request


def _authority(target: Endpoint) -> str:
    return str(target).removesuffix(":80")


async def _exchange(
    client: Peer, request: h11.Request, stream: Stream, target: Endpoint, resource: str, credentials: Headers
) -> None:
    """Passes on one request and its response. The Host header names the target, whatever the client sent."""
    server = Peer(h11.CLIENT, stream)

    async def upload() -> None:
        with suppress(OSError, h11.ProtocolError):  # a server may answer before it has read the whole body
            await client.pass_body_to(server)

    headers = [(b"Host", _authority(target).encode()), *passed_on(request, without=[b"host"]), *credentials]
    await server.send(h11.Request(method=request.method, target=resource, headers=headers))
    uploading = asyncio.create_task(upload())
    try:
        while not isinstance(response := await server.receive(), h11.Response):
            if isinstance(response, h11.InformationalResponse):
                await client.send(h11.InformationalResponse(status_code=response.status_code, headers=[]))
        await client.send(
            h11.Response(status_code=response.status_code, reason=response.reason, headers=passed_on(response))
        )
        await server.pass_body_to(client)
    finally:
        uploading.cancel()


async def _server_name(client: Stream) -> str | None:
    """Returns the name that a TLS client asks for, and leaves its greeting unread."""
    names: list[str | None] = []
    context, incoming, hello = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO(), b""
    context.sni_callback = lambda _connection, name, _context: names.append(name)
    parser = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    while not names and len(hello) < _MAX_HELLO_BYTES and (data := await client.read()):
        hello += data
        incoming.write(data)
        try:
            parser.do_handshake()
        except ssl.SSLWantReadError:
            continue
        except ssl.SSLError:  # with no certificate, the handshake always fails once it has read the name
            break
    client.unread = hello
    return names[0].lower().removesuffix(".") if names and names[0] else None
