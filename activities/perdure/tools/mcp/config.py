"""Reads MCP server settings in the usual .mcp.json format."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from perdure.common.errors import Refused
from perdure.common.text import read_text
from perdure.common.values import Json, encode, from_plain, parse_json

_MAX_BYTES = 1 << 20
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")


@dataclass(frozen=True)
class Server:
    type: Literal["stdio", "http", "streamable-http", "sse"] | None = None
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str | int | float] = field(default_factory=dict)
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    timeout: Annotated[float, msgspec.Meta(gt=0)] = 300_000
    """The timeout for one call, in milliseconds."""
    disabled: bool = False
    enabled: bool = True
    ignored: tuple[str, ...] = ()
    """The keys in the server's entry that only other programs use."""


def read_servers(files: Iterable[str]) -> dict[str, Server]:
    """Returns the enabled servers, with `${NAME}` unexpanded. If two have the same name, the later file wins."""
    servers: dict[str, Server] = {}
    for file in files:
        try:
            document = parse_json(read_text(Path(file), max_bytes=_MAX_BYTES))
        except ValueError as error:
            raise Refused(f"{file} is not valid JSON: {error}. Fix it.") from None
        if not (isinstance(document, dict) and isinstance(document.get("mcpServers"), dict)):
            raise Refused(f'{file} names no servers. Write it like {{"mcpServers": {{"NAME": {{"command": "..."}}}}}}.')
        servers |= {name: _server(name, given, file) for name, given in document["mcpServers"].items()}
    return {name: server for name, server in servers.items() if server.enabled and not server.disabled}


def variables_in(servers: Mapping[str, Server]) -> list[str]:
    return [found[1] for found in _VARIABLE.finditer(encode(servers))]


def expanded(server: Server, variables: Mapping[str, str]) -> Server:
    """Returns a server's settings with variables substituted. Raises Refused if a variable has no value."""

    def value(found: re.Match[str]) -> str:
        if found[2] is None and found[1] not in variables:
            raise Refused(f"It needs the variable {found[1]}, which is not set. Export it.")
        return variables.get(found[1]) or found[2] or ""

    def fill(text: object) -> str:
        closed, brace, rest = str(text).rpartition("}")  # or each unclosed ${ would be searched to the end
        return _VARIABLE.sub(value, closed + brace) + rest

    return Server(
        type=server.type,
        command=fill(server.command).strip(),
        args=tuple(map(fill, server.args)),
        env={name: fill(text) for name, text in server.env.items()},
        url=fill(server.url).strip(),
        headers={name: fill(text).strip() for name, text in server.headers.items()},
        timeout=server.timeout,
    )


def _server(name: str, given: Json, file: str) -> Server:
    try:
        server = from_plain(given, Server)
    except msgspec.ValidationError as error:
        raise Refused(f"The server {name!r} in {file} is not valid: {error}. Fix it.") from None
    is_local = server.type == "stdio" or (server.type is None and not server.url)
    if server.enabled and not server.disabled and (bool(server.command), bool(server.url)) != (is_local, not is_local):
        raise Refused(f'The server {name!r} in {file} needs a "command", or else a "url" and the type "http".')
    known = {"description", *(each.name for each in fields(Server))}
    return replace(server, ignored=tuple(key for key in given if key not in known))
