"""The plain input of a run: what any client sends, checked and with its defaults."""

from dataclasses import dataclass
from typing import Literal, get_args

Permissions = Literal["read-only", "workspace-write", "full-access"]
Effort = Literal["low", "medium", "high", "xhigh", "max"]
PERMISSIONS: tuple[Permissions, ...] = get_args(Permissions)
EFFORTS: tuple[Effort, ...] = get_args(Effort)

MAX_CONCURRENCY = 256
MAX_COST = 10**9
MAX_WAIT_SECONDS = 3650 * 86_400
_MIN_ITEM_LIMIT = 4096


@dataclass(frozen=True)
class Options:
    workspace: str = "."
    repo: str | None = None
    ref: str | None = None
    config_ref: str | None = None
    provider: str | None = None
    model: str | None = None
    effort: Effort | None = None
    dialect: Literal["claude", "bb"] | None = None
    stub: bool = False

    branch: str | None = None

    concurrency: int = 16
    exec_concurrency: int = 4
    max_agents: int = 1000
    max_turns: int = 200
    budget: int | None = None
    max_cost: float | None = None
    timeout: float | None = None
    retries: int | None = None
    unattended: bool = False
    fail_on: str | None = None
    notify: str | None = None

    resume: str | None = None
    reuse: Literal["causal", "prefix"] = "causal"

    permissions: Permissions = "workspace-write"
    network: bool = False
    allow_exec: bool = False
    writable: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    mcp_config: tuple[str, ...] = ()

    @property
    def max_items(self) -> int:
        return max(_MIN_ITEM_LIMIT, self.max_agents)
