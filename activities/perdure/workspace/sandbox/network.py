"""The network of commands that may not use the machine's: a loopback that they share, and the allowed hosts."""

import os
import socket
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial

from perdure.model.hosts import Endpoint, endpoints_of
from perdure.workspace.sandbox.launcher import Sandbox
from perdure.workspace.sandbox.namespace import Namespace, new_namespace
from perdure.workspace.sandbox.proxy import Proxy
from perdure.workspace.sandbox.streams import serving

_ANY_PORT = Endpoint("127.0.0.1", 0)
TRUST_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO"),
    *("PIP_CERT", "CARGO_HTTP_CAINFO"),
)


@dataclass
class Network:
    namespace: Namespace | None = None
    """It is None on macOS, where commands use the machine's loopback."""
    defaults: dict[str, str] = field(default_factory=dict)
    """Variables for commands that do not have their own."""
    overrides: dict[str, str] = field(default_factory=dict)
    _watchers: list[Callable[[str], None]] = field(default_factory=list)

    @contextmanager
    def watched(self, tell: Callable[[str], None]) -> Iterator[None]:
        """Tells of each connection that is refused or fails while the block lasts."""
        self._watchers.append(tell)
        try:
            yield
        finally:
            self._watchers.remove(tell)

    def report(self, message: str) -> None:
        for tell in self._watchers:
            tell(message)


@asynccontextmanager
async def private_network(sandbox: Sandbox, hosts: Sequence[str]) -> AsyncIterator[Network]:
    allowed, network = endpoints_of(hosts), Network()
    proxy = Proxy(allowed, network.report)
    # An address sorts before localhost, so it keeps its own port if both are allowed.
    forwarded = {at: target for target in sorted(allowed, reverse=True) for at in _loopback_addresses(target)}
    async with AsyncExitStack() as stack:
        if sys.platform == "darwin":
            listeners = [stack.enter_context(socket.create_server((_ANY_PORT.host, 0)))] if allowed else []
        else:
            addresses = [*forwarded, _ANY_PORT] if allowed else []
            network.namespace = await stack.enter_async_context(new_namespace(sandbox.program, addresses))
            listeners = network.namespace.listeners
            for listener, target in zip(listeners, forwarded.values(), strict=False):
                await stack.enter_async_context(serving(listener, partial(proxy.forward, target)))
        if allowed:
            network.overrides = _proxy_variables(listeners[-1].getsockname()[1], [at.host for at in forwarded])
            network.defaults = {name: os.environ[name] for name in TRUST_VARIABLES if name in os.environ}
            await stack.enter_async_context(serving(listeners[-1], proxy.serve))
        yield network


def _loopback_addresses(target: Endpoint) -> list[Endpoint]:
    """Returns the addresses at which a command looks for a target, if that is on the machine's loopback."""
    hosts = [target.host] if target.address else ["127.0.0.1", "::1"]
    usable = [host for host in hosts if target.is_loopback and (":" not in host or _has_ipv6())]
    return [Endpoint(host, target.port) for host in usable]


@cache
def _has_ipv6() -> bool:
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def _proxy_variables(port: int, forwarded: Sequence[str]) -> dict[str, str]:
    """Returns the variables that send clients to the proxy, except for loopback, where the agent's own servers are."""
    url, direct = f"http://{_ANY_PORT.host}:{port}", dict.fromkeys(["localhost", "127.0.0.1", "::1", *forwarded])
    variables = {"http_proxy": url, "https_proxy": url, "no_proxy": ",".join(direct)}
    return variables | {name.upper(): value for name, value in variables.items()} | {"NODE_USE_ENV_PROXY": "1"}
