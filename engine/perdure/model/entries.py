"""The entries of a call's transcript. A worker that takes over a call continues from these alone."""

import time
from collections.abc import Sequence

import msgspec

from perdure.common.values import Json, JsonObject
from perdure.model.calls import ActivityTask, Argv, Branch, CallId, StoredValue, Usage


class _Entry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="type"):
    at: float = msgspec.field(default_factory=time.time)


class Opening(_Entry, frozen=True, tag="opening"):
    """The first entry of an agent's transcript.

    `preamble` is the digest of a blob with the system prompt and tools, as they were first sent.
    """

    id: str
    prompt: str
    model: str
    preamble: str
    preamble_bytes: int
    follows: CallId | None = None
    """The call whose conversation comes before this one's."""


class ModelOutput(_Entry, frozen=True):
    content: list[JsonObject]
    stop_reason: str
    usage: Usage
    stop_detail: str | None = None
    request_id: str | None = None


class ModelReply(ModelOutput, frozen=True, tag="reply"):
    pass


class Compaction(ModelOutput, frozen=True, tag="compaction"):
    """A summary that replaces the conversation before it."""


class RequestFailed(_Entry, frozen=True, tag="error"):
    kind: str
    message: str
    request_id: str | None = None


class Probed(_Entry, frozen=True, tag="probe"):
    """A request for one token, with nothing of the prompt. It shows whether an error is the call's own fault."""

    model: str
    error: str | None
    request_id: str | None = None


class ModelSwitched(_Entry, frozen=True, tag="model_switched"):
    """The fallback model has taken over, after a "refusal" or an "outage"."""

    model: str
    cause: str


class ClockStarted(_Entry, frozen=True, tag="clock_started"):
    """A worker has taken up an agent that has a time limit."""


class ToolStarted(_Entry, frozen=True, tag="tool_started"):
    id: str
    name: str
    writes: bool


class ToolResult(_Entry, frozen=True, tag="tool_result"):
    id: str
    content: str | list[JsonObject]
    is_error: bool = False
    output: Json = msgspec.UNSET
    """A structured result that fits the call's schema. It may be null."""
    miss: bool = False
    """Whether this was an attempt at the structured result that did not fit the schema. `faults` says why."""
    faults: str | None = None


class ToolReturned(_Entry, frozen=True, tag="tool_returned"):
    """A tool's output, which waits for its PostToolUse hooks. The model is sent the ToolResult that follows."""

    id: str
    content: str | list[JsonObject]
    milliseconds: int


class HooksStarted(_Entry, frozen=True, tag="hooks_started"):
    id: str
    event: str
    writes: bool


class HookReply(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one hook made of a tool call."""

    hook: str
    """The hook, in words."""
    objection: str | None = None
    """Why the call may not run or, if it has run, what is wrong with it."""
    context: str | None = None
    input: JsonObject | None = None
    output: str | None = None
    stop: str | None = None
    """Why the agent may not go on."""
    message: str | None = None
    """Text for the user."""
    fault: str | None = None
    """What went wrong with the hook itself."""


class HooksFinished(_Entry, frozen=True, tag="hooks_finished"):
    id: str
    event: str
    replies: tuple[HookReply, ...]
    warnings: tuple[str, ...] = ()


class Note(_Entry, frozen=True, tag="note"):
    """A message from perdure to the model. `miss` marks a reminder to deliver the structured result."""

    text: str
    miss: bool = False
    is_reminder: bool = False
    """Whether it asks for an answer in place of an empty one."""


class StubAnswered(_Entry, frozen=True, tag="stub"):
    prompt: str


class Resumed(_Entry, frozen=True, tag="resumed"):
    """Marks that the entries before this one were copied from a call of an earlier run."""

    was_reported: bool = False
    """For a command that was cut off, whether a run has since reported that its outcome is unknown."""


class Restarted(_Entry, frozen=True, tag="restarted"):
    """A person restarted the call. `writes` says whether it may have changed files before that."""

    writes: bool


class FilesKept(_Entry, frozen=True, tag="files_kept"):
    """In a `--repo` run, the store has all that the call has changed so far. It goes on in the files of `epoch`."""

    epoch: int
    workspace: str
    place: str | None
    """The worktree or checkout whose files the call may change."""


class TreeOpened(_Entry, frozen=True, tag="tree"):
    """Names the worktree of an isolated agent."""

    name: str


class TreeSaved(_Entry, frozen=True, tag="tree_saved"):
    head: str
    branches: tuple[Branch, ...]


class CommandStarted(_Entry, frozen=True, tag="command_started"):
    argv: Argv
    writes: bool
    repeatable: bool = False


class CommandFinished(_Entry, frozen=True, tag="command_finished"):
    result: JsonObject
    stored: StoredValue | None = None
    """Stands for a large result in the entry's row. It is filled in when the entry is read."""


class ActivityOrdered(_Entry, frozen=True, tag="activity_ordered"):
    """It is written before the workflow that runs the activity is started."""

    workflow_id: str
    task: ActivityTask


class MergeStarted(_Entry, frozen=True, tag="merge_started"):
    writes: bool


class MergeLanding(_Entry, frozen=True, tag="landing"):
    """A merge about to land.

    It is written before the branch moves, so that a retry can see whether the commit in `value` has landed.
    """

    value: JsonObject


class MergeVerdict(_Entry, frozen=True, tag="verdict"):
    """A merge's result. If it was refused, the worktree is moved to `content`, on top of the commit `base`."""

    value: JsonObject
    base: str | None = None
    content: str | None = None


Entry = (
    Opening
    | ModelReply
    | Compaction
    | RequestFailed
    | Probed
    | ModelSwitched
    | ClockStarted
    | ToolStarted
    | ToolResult
    | ToolReturned
    | HooksStarted
    | HooksFinished
    | Note
    | StubAnswered
    | Resumed
    | Restarted
    | FilesKept
    | TreeOpened
    | TreeSaved
    | CommandStarted
    | CommandFinished
    | ActivityOrdered
    | MergeStarted
    | MergeLanding
    | MergeVerdict
)


def last_index_of(kind: type[Entry], entries: Sequence[Entry]) -> int:
    """Returns the index of the last entry of that kind, or 0 if there is none."""
    return max((index for index, entry in enumerate(entries) if isinstance(entry, kind)), default=0)


def may_have_written(entries: Sequence[Entry]) -> bool:
    """Whether the entries record anything that can change files."""
    kinds = ToolStarted, HooksStarted, CommandStarted, MergeStarted, Restarted
    return any(isinstance(entry, kinds) and entry.writes for entry in entries)


def unreported_command(entries: Sequence[Entry]) -> CommandStarted | None:
    """Returns the command that has started and has no result, unless a run has reported that since."""
    for entry in reversed(entries):
        if isinstance(entry, CommandStarted):
            return entry
        if isinstance(entry, CommandFinished) or (isinstance(entry, Resumed) and entry.was_reported):
            break
    return None
