"""The worker's own way to an allowed host, which is direct unless its environment names a proxy."""

import asyncio
import base64
import urllib.request
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

import h11

from perdure.model.hosts import Endpoint
from perdure.workspace.sandbox.http_peer import Headers, Peer
from perdure.workspace.sandbox.streams import Stream

_CONNECT_SECONDS = 30
_PROXY_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class UpstreamProxy:
    endpoint: Endpoint
    uses_tls: bool
    credentials: Headers

    async def connect(self) -> Stream:
        return await connect(self.endpoint, tls=self.uses_tls)


def proxy_for(target: Endpoint, scheme: str) -> UpstreamProxy | None:
    """Returns the proxy that the worker's variables choose for a target. Loopback never has one."""
    proxies = urllib.request.getproxies_environment()
    text = proxies.get(scheme) or proxies.get("all")
    if not text or target.is_loopback or urllib.request.proxy_bypass(str(target)):
        return None
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        usual_port = _PROXY_PORTS[url.scheme]
        endpoint = Endpoint(url.hostname or "", url.port or usual_port)
    except (ValueError, KeyError):  # the value is not quoted, because it may hold a password
        raise OSError(f"the worker's proxy is not an http or https URL. Set {scheme.upper()}_PROXY to one") from None
    login = base64.b64encode(f"{unquote(url.username or '')}:{unquote(url.password or '')}".encode())
    credentials = [(b"Proxy-Authorization", b"Basic " + login)] if url.username else []
    return UpstreamProxy(endpoint, url.scheme == "https", credentials)


async def connect(target: Endpoint, *, tls: bool = False) -> Stream:
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            return Stream(*await asyncio.open_connection(target.host, target.port, ssl=tls or None))
    except TimeoutError:
        raise OSError(f"{target} did not answer in {_CONNECT_SECONDS} s") from None


async def open_tunnel(target: Endpoint) -> Stream:
    """Returns a stream to the target, through the worker's proxy if it has one."""
    if (proxy := proxy_for(target, "https")) is None:
        return await connect(target)
    peer = Peer(h11.CLIENT, await proxy.connect())
    try:
        headers = [(b"Host", str(target).encode()), *proxy.credentials]
        await peer.send(h11.Request(method="CONNECT", target=str(target), headers=headers), h11.EndOfMessage())
        while not isinstance(response := await peer.receive(), h11.Response):
            pass
        if response.status_code >= 300:
            raise OSError(f"the worker's proxy answered {response.status_code}")
    except BaseException:
        peer.stream.writer.transport.abort()
        raise
    return peer.tunnel()
