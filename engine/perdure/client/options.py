"""The keyword arguments that describe a run. `planning/requests.py` checks them."""

from collections.abc import Iterable, Mapping
from typing import Literal

from perdure.common.values import AnyPath, Json
from perdure.model.grants import GrantOptions
from perdure.model.options import Effort
from perdure.model.project import ProjectSettings


class RunOptions(GrantOptions, total=False):
    """The flags of `perdure run`, in snake_case. None means that an option is not given, except for `args`."""

    name: str | None
    file: AnyPath | None
    script: str | None
    args: Json
    """A JSON value, in which there may be dataclasses, Pydantic models, dates and enums."""

    workspace: AnyPath | None
    repo: AnyPath | None
    ref: str | None
    config_ref: str | None
    project_settings: ProjectSettings | None
    plugin_dir: AnyPath | Iterable[AnyPath] | None
    branch: str | None
    sign: bool | None

    provider: str | None
    model: str | None
    fallback_model: str | None
    effort: Effort | None
    dialect: Literal["claude", "bb"] | None
    stub: bool | None

    concurrency: int | None
    exec_concurrency: int | None
    activity_concurrency: int | None
    max_agents: int | None
    max_turns: int | None
    budget: int | str | None
    max_cost: float | None
    timeout: float | str | None
    retries: int | None
    unattended: bool | None
    fail_on: str | None
    notify: str | None
    labels: Mapping[str, str] | None
    task_queue: str | None

    resume: str | None
    reuse: Literal["causal", "prefix"] | None
