"""The grants: what a run may do beyond reading and changing its workspace.

The flags of `run` and `worker`, the plugin's arguments, the handling of paths and the worker's limits all follow from
the fields of `Grants`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Literal, TypedDict, get_args

from perdure.common.values import AnyPath

Permissions = Literal["read-only", "workspace-write", "full-access"]
PERMISSIONS: tuple[Permissions, ...] = get_args(Permissions)

GrantKind = Literal["level", "switch", "folders", "files", "names"]
"""A level is one of PERMISSIONS, and a switch is on or off. The other kinds are lists."""


@dataclass(frozen=True)
class GrantInfo:
    kind: GrantKind
    run_help: str
    worker_help: str


def _described(kind: GrantKind, run_help: str, worker_help: str) -> dict[str, GrantInfo]:
    return {"info": GrantInfo(kind, run_help, worker_help)}


@dataclass(frozen=True, kw_only=True)
class Grants:
    permissions: Permissions = field(
        default="workspace-write",
        metadata=_described("level", "Set what agents may change.", "Set the most that a run may ask for."),
    )
    network: bool = field(
        default=False,
        metadata=_described(
            "switch",
            "Let agents use the web, and let commands use the network.",
            "Allow runs that ask for the network.",
        ),
    )
    allow_host: tuple[str, ...] = field(
        default=(),
        metadata=_described(
            "names",
            "Let commands reach this HOST[:PORT]. A host alone means its ports 80 and 443.",
            "Allow runs that ask to reach this HOST[:PORT].",
        ),
    )
    allow_exec: bool = field(
        default=False,
        metadata=_described(
            "switch", "Let the script run commands with perdure.exec.", "Allow runs whose scripts run commands."
        ),
    )
    writable: tuple[str, ...] = field(
        default=(),
        metadata=_described(
            "folders", "Let agents write to this folder too.", "Allow runs that ask to write to this folder."
        ),
    )
    env: tuple[str, ...] = field(
        default=(),
        metadata=_described(
            "names", "Let commands see this environment variable.", "Allow runs that ask to see this variable."
        ),
    )
    mcp_config: tuple[str, ...] = field(
        default=(),
        metadata=_described(
            "files",
            "Give agents the tools of the MCP servers in this file.",
            "Allow runs that ask for the MCP servers in this file.",
        ),
    )
    trusted_network: bool = field(
        default=False,
        metadata=_described(
            "switch",
            "Let the script's trusted commands, and no agent, use the network and push.",
            "Allow runs that ask for the network for trusted commands.",
        ),
    )
    trusted_env: tuple[str, ...] = field(
        default=(),
        metadata=_described(
            "names",
            "Let the script's trusted commands, and no agent, see this environment variable.",
            "Allow runs that ask to show this variable to trusted commands.",
        ),
    )
    allow_activity: tuple[str, ...] = field(
        default=(),
        metadata=_described(
            "names",
            "Let the script call this Temporal activity. NAME@QUEUE allows one task queue, and * matches any text.",
            "Allow runs that ask to call this activity, given as NAME or NAME@QUEUE.",
        ),
    )


class GrantOptions(TypedDict, total=False):
    """The fields of `Grants` as keyword arguments. None stands for the default."""

    permissions: Permissions | None
    network: bool | None
    allow_host: Iterable[str] | None
    allow_exec: bool | None
    writable: Iterable[AnyPath] | None
    env: Iterable[str] | None
    mcp_config: AnyPath | Iterable[AnyPath] | None
    trusted_network: bool | None
    trusted_env: Iterable[str] | None
    allow_activity: Iterable[str] | None


GRANTS: dict[str, GrantInfo] = {each.name: each.metadata["info"] for each in fields(Grants)}
VARIABLE_GRANTS = ("env", "trusted_env")
"""The grants that name environment variables."""


def grants_of_kind(*kinds: GrantKind) -> list[str]:
    return [name for name, info in GRANTS.items() if info.kind in kinds]
