"""The addresses that `--allow-host` opens to commands."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

WEB_PORTS = (80, 443)
"""The ports that a host stands for when it is given without one."""

_HOST_AND_PORT = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<host>[\w.-]{1,253}))(?::(?P<port>\d{1,5}))?", re.ASCII)
# The last label begins with a letter, because resolvers read a name such as 127.1 or 0x7f000001 as an address.
_NAME = re.compile(r"(\w[\w-]{0,62}\.)*[a-z][\w-]{0,62}", re.ASCII)


@dataclass(frozen=True, order=True)
class Endpoint:
    host: str
    """A name in lower case, or an IP address in its shortest form."""
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def address(self) -> IPv4Address | IPv6Address | None:
        """The host's IP address, or None if the host is a name."""
        with suppress(ValueError):
            return ip_address(self.host)
        return None

    @property
    def is_loopback(self) -> bool:
        return self.address.is_loopback if self.address else self.host == "localhost"


def endpoints_in(text: str, default_ports: Iterable[int] = WEB_PORTS) -> list[Endpoint]:
    """Returns the endpoints that HOST[:PORT] stands for. Raises ValueError, with the cause, if it is malformed."""
    if not (parts := _HOST_AND_PORT.fullmatch(text.lower())):
        raise ValueError("it must be one name or IP address, with no scheme, user, path or wildcard")
    host = parts["v6"] or parts["host"].removesuffix(".")
    if parts["v6"] or not _NAME.fullmatch(host):
        try:
            address = IPv6Address(host) if parts["v6"] else IPv4Address(host)
        except ValueError:
            raise ValueError("its host is neither a name nor an IP address") from None
        if address.is_unspecified:
            raise ValueError("that address names no host")
        host = str(getattr(address, "ipv4_mapped", None) or address)
    if parts["port"] and not 0 < int(parts["port"]) < 2**16:
        raise ValueError("its port is not from 1 to 65535")
    return [Endpoint(host, port) for port in ([int(parts["port"])] if parts["port"] else default_ports)]


def endpoints_of(hosts: Iterable[str]) -> frozenset[Endpoint]:
    return frozenset(endpoint for host in hosts for endpoint in endpoints_in(host))
