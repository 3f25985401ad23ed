"""A run's options, with their defaults. They are recorded in its plan."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from perdure.model.grants import Grants
from perdure.model.project import ProjectSettings

Effort = Literal["low", "medium", "high", "xhigh", "max"]
EFFORTS: tuple[Effort, ...] = get_args(Effort)

MAX_CONCURRENCY = 256
MAX_COST = 10**9
MAX_WAIT_SECONDS = 3650 * 86_400
_MIN_ITEM_LIMIT = 4096


@dataclass(frozen=True)
class Options(Grants):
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
    sign: bool = False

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

    fallback_model: str | None = None
    project_settings: ProjectSettings | None = None
    """In a plan, None means "none": the run began before this option existed."""
    plugin_dir: tuple[str, ...] = ()
    labels: dict[str, str] = field(default_factory=dict, hash=False)
    task_queue: str | None = None
    """In a plan, the queue that the workflow is on. With the local Temporal it is not recorded."""
    activity_concurrency: int = 16

    @property
    def honours_project(self) -> bool:
        """Whether the project's restrictions and plugins apply."""
        return self.project_settings in ("permissions", "all")

    @property
    def max_items(self) -> int:
        return max(_MIN_ITEM_LIMIT, self.max_agents)
