"""The types that describe one call: the task that a run sends to a worker, and the outcome that comes back."""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal, get_args

import msgspec

from perdure.common.values import Json
from perdure.model.providers import DEFAULT_PROVIDER

Argv = tuple[str, ...]
CallKind = Literal["agent", "exec", "merge", "diff", "sync", "pick", "commit", "activity"]
"""The kinds of call that run on a worker. Each has a task class below, and an activity named after it."""
CALL_KINDS: tuple[CallKind, ...] = get_args(CallKind)
OUTCOME_UNKNOWN = "outcome_unknown"
EndStatus = Literal["succeeded", "failed", "cancelled", "skipped"]


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float = 0.0
    cost_estimated: bool = False
    requests: int = 0
    retries: int = 0
    lost_requests: int = 0
    """The number of requests whose reply never fully arrived. `cost_usd` counts the most that each can have cost."""
    lost_output_tokens: int = 0
    """The most output tokens that the lost requests could have used. They count against `--budget`."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            round(self.cost_usd + other.cost_usd, 9),
            self.cost_estimated or other.cost_estimated,
            self.requests + other.requests,
            self.retries + other.retries,
            self.lost_requests + other.lost_requests,
            self.lost_output_tokens + other.lost_output_tokens,
        )

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens + self.cache_read_tokens + self.cache_write_tokens


@dataclass(frozen=True)
class Controls:
    """The settings that can change while a run is open. Copies arrive by several routes; the highest version wins."""

    version: int = 0
    paused: bool = False
    max_cost: float | None = None


@dataclass(frozen=True, slots=True)
class CallId:
    run_key: str
    number: int


class AgentTask(msgspec.Struct, frozen=True, omit_defaults=True, tag="agent", tag_field="kind"):
    kind: ClassVar[CallKind] = "agent"
    prompt: str
    model: str
    effort: str | None = None
    schema: Json = None
    agent_type: str = "general-purpose"
    isolated: bool = False
    disallowed_tools: tuple[str, ...] = ()
    stall_seconds: float | None = None
    provider: str = DEFAULT_PROVIDER
    is_selected: bool = False
    """Whether the script used BB's way of selecting a model, which allows no substitutions."""
    is_bb: bool = False
    follows: CallId | None = None
    """The last call of its thread, whose conversation this call continues."""
    timeout_seconds: float | None = None

    def __str__(self) -> str:
        return self.prompt


class ExecTask(msgspec.Struct, frozen=True, omit_defaults=True, tag="exec", tag_field="kind"):
    kind: ClassVar[CallKind] = "exec"
    argv: Argv
    timeout_seconds: float
    repeatable: bool
    junit: str | None = None
    """The path of the test report that the command writes."""
    trusted: bool = False

    def __str__(self) -> str:
        return command_in_words(self.argv)


class MergeTask(msgspec.Struct, frozen=True, omit_defaults=True, tag="merge", tag_field="kind"):
    kind: ClassVar[CallKind] = "merge"
    check: Argv | None
    message: str | None
    timeout_seconds: float
    junit: str | None = None
    """The path of the test report that the check writes."""

    def __str__(self) -> str:
        return command_in_words(self.check or ())


class DiffTask(msgspec.Struct, frozen=True, tag="diff", tag_field="kind"):
    kind: ClassVar[CallKind] = "diff"

    def __str__(self) -> str:
        return ""


@dataclass(frozen=True)
class Check:
    """A command that judges a commit, in a fresh worktree."""

    argv: Argv
    timeout_seconds: float
    setup: Argv | None
    junit: str | None


class SyncTask(msgspec.Struct, frozen=True, omit_defaults=True, tag="sync", tag_field="kind"):
    kind: ClassVar[CallKind] = "sync"
    onto: str
    check: Check | None = None

    def __str__(self) -> str:
        return self.onto


class PickTask(msgspec.Struct, frozen=True, omit_defaults=True, tag="pick", tag_field="kind"):
    kind: ClassVar[CallKind] = "pick"
    onto: str
    commits: tuple[str, ...] = ()
    check: Check | None = None
    baseline: str | None = None
    """The commit whose test report the check's is compared with. By default it is `onto`."""
    branch: str | None = None
    replace: str | None = None
    """Where the branch must be if it already exists."""
    part: str | None = None
    """The branch that the copies are marked for, if that is not `branch`."""
    merging: str | None = None
    """A commit to merge into the result."""
    message: str | None = None

    def __str__(self) -> str:
        return f"{' '.join(self.commits)} onto {self.onto}".lstrip()


class CommitTask(msgspec.Struct, frozen=True, omit_defaults=True, tag="commit", tag_field="kind"):
    kind: ClassVar[CallKind] = "commit"
    message: str | None = None
    """Without one, it amends the commit that the worktree began from."""

    def __str__(self) -> str:
        return self.message or ""


class ActivityTask(msgspec.Struct, frozen=True, omit_defaults=True, tag="activity", tag_field="kind"):
    kind: ClassVar[CallKind] = "activity"
    name: str
    timeout_seconds: float
    """The limit on each attempt."""
    attempts: int
    input_json: str | None = None
    task_queue: str | None = None
    """None stands for the run's own."""
    heartbeat_seconds: float | None = None
    sample: Json = None
    """The answer for `--stub`."""

    def __str__(self) -> str:
        return f"{self.name}({self.input_json or ''})" + (f" on {self.task_queue}" if self.task_queue else "")


Task = AgentTask | ExecTask | MergeTask | DiffTask | SyncTask | PickTask | CommitTask | ActivityTask
ALWAYS_LIVE: tuple[CallKind, ...] = ("diff", "sync", "pick")
"""The kinds of call that look at the present, which a resume makes again."""
TAKES_TREE: tuple[CallKind, ...] = ("merge", "commit")
"""The kinds of call that need a worktree to themselves, and release it."""
SCRATCH_PREFIX = ".scratch-"
"""The start of the name of a worktree whose files are not kept."""


@dataclass(frozen=True)
class TreeSpec:
    name: str
    """The worktree's name, which is the same in every run of a chain of resumes."""
    key: str | None = None
    setup: Argv | None = None
    start: str | msgspec.UnsetType = msgspec.UNSET
    """The commit that it starts from, if that is not the branch's tip."""


@dataclass(frozen=True, slots=True)
class Call:
    id: CallId
    label: str
    phase: str | None
    task: Task
    identity: str
    """The call's key and occurrence number, by which a resumed run finds it."""
    tree: TreeSpec | None = None
    controls: Controls = Controls()
    token_ceiling: int | None = None
    """The limit on the run's output tokens: `--budget`, minus what reused calls had spent."""
    continues: CallId | None = None
    """An earlier run's unfinished call, whose transcript this call continues."""
    restarts: int = 0
    """The number of times that a person has restarted the call from the beginning."""
    behind: tuple[int, ...] | msgspec.UnsetType = msgspec.UNSET
    """The calls before an agent that is sent ahead. It begins once fewer than `--concurrency` of them are open."""


@dataclass(frozen=True)
class Failure:
    code: str
    message: str


class CallFailed(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.failure = Failure(code, message)


@dataclass(frozen=True)
class Hold:
    """Why a call released its worker unfinished. The code "ceiling" means that the worker's limits forbid it."""

    code: Literal[
        "paused", "stopped", "max_cost", "credentials", "ceiling", "mcp_config", "no_files", "files_lost", "no_slot"
    ]
    message: str = ""
    controls_version: int = 0


class CallHeld(Exception):
    def __init__(self, hold: Hold) -> None:
        super().__init__(hold.message)
        self.hold = hold


@dataclass(frozen=True)
class Branch:
    name: str
    commit: str


@dataclass(frozen=True)
class StoredValue:
    """Refers to a value's JSON, which is a blob in the store."""

    digest: str
    size: int


class Outcome(msgspec.Struct, frozen=True, omit_defaults=True):
    status: Literal[EndStatus, "held"]
    value: Json = None
    failure: Failure | None = None
    hold: Hold | None = None
    usage: Usage = Usage()
    wrote: bool = False
    """Whether the call may have changed files where it ran."""
    branches: tuple[Branch, ...] = ()
    warnings: tuple[str, ...] = ()
    error_type: str | None = None
    """The type of the error with which an activity of the user's failed."""
    stored: StoredValue | None = None
    """Where a large value is kept. An outcome that has this may leave the value itself out."""

    def by_reference(self) -> "Outcome":
        return msgspec.structs.replace(self, value=None) if self.stored else self

    def whole(self, load: Callable[[str], bytes]) -> "Outcome":
        """Returns the outcome with its value. `load` returns the blob that has a given digest."""
        if self.stored is None or self.value is not None:
            return self
        return msgspec.structs.replace(self, value=json.loads(load(self.stored.digest)))


@dataclass(frozen=True)
class AskTask:
    question: str
    detail: str | None
    schema: Json
    timeout_seconds: float | None
    default: tuple[Json, ...]
    """The default answer as a one-item tuple, or an empty tuple if there is no default."""


def command_in_words(argv: Argv) -> str:
    return argv[2] if argv[:2] == ("bash", "-c") and len(argv) == 3 else shlex.join(argv)


# After these failures, continuing the transcript would fail in the same way. After any other it is worth trying.
_DEAD_ENDS = {"refusal", "provider_rejected", "result_limit"}


@dataclass(frozen=True)
class Earlier:
    """A call or a fired timer from an earlier run. Lists of these are in the order in which they settled."""

    identity: str
    source: CallId | None = None
    """The call under which the transcript and outcome are stored."""
    outcome: Outcome | None = None
    was_merged: bool = False
    """Whether it is a merge that landed, or a diff that came before one and so cannot be taken again."""

    @property
    def is_unfinished(self) -> bool:
        if self.outcome is None or self.outcome.status in ("cancelled", "held"):
            return True
        return self.outcome.failure is not None and self.outcome.failure.code not in _DEAD_ENDS
