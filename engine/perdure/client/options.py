"""The keyword arguments that describe a run. `run/options.py` checks them."""

from collections.abc import Sequence
from typing import Literal, TypedDict

from perdure.common.values import AnyPath, Json
from perdure.model.options import Effort, Permissions


class RunOptions(TypedDict, total=False):
    """The flags of `perdure run`, in snake_case. None leaves an option out, except for `args`."""

    name: str | None
    file: AnyPath | None
    script: str | None
    args: Json

    workspace: AnyPath | None
    repo: AnyPath | None
    ref: str | None
    config_ref: str | None
    branch: str | None

    provider: str | None
    model: str | None
    effort: Effort | None
    dialect: Literal["claude", "bb"] | None
    stub: bool | None

    concurrency: int | None
    exec_concurrency: int | None
    max_agents: int | None
    max_turns: int | None
    budget: int | str | None
    max_cost: float | None
    timeout: float | str | None
    retries: int | None
    unattended: bool | None
    fail_on: str | None
    notify: str | None

    resume: str | None
    reuse: Literal["causal", "prefix"] | None

    permissions: Permissions | None
    network: bool | None
    allow_exec: bool | None
    writable: Sequence[AnyPath] | None
    env: Sequence[str] | None
    mcp_config: AnyPath | Sequence[AnyPath] | None
