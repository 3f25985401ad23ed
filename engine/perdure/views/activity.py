"""What the Temporal UI shows of a call's activity: its progress while it runs, and its tools once it has ended."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime

from perdure.common.text import one_line
from perdure.common.values import Json, JsonObject, readable_json
from perdure.model.calls import AgentTask, Call, Usage
from perdure.model.entries import Entry, ModelReply, ToolResult, ToolStarted
from perdure.views.detail import CallDetail, ToolUse
from perdure.views.roster import CallInfo
from perdure.views.wording import duration

_MOST_TOOLS, _FIRST_TOOLS = 30, 5
_INPUT_WIDTH, _LISTED_WIDTH = 1000, 100


def progress_of(call: Call, entries: Sequence[Entry], usage: Usage, *, is_waiting: bool) -> JsonObject:
    heading = {"call": call.id.number, "label": one_line(call.label, 200)}
    if not isinstance(call.task, AgentTask):
        given = one_line(str(call.task), _INPUT_WIDTH)
        return heading | {"doing": call.task.kind, "input": given} | (_since(entries[-1]) if entries else {})
    replies = [entry for entry in entries if isinstance(entry, ModelReply)]
    started = [entry for entry in entries if isinstance(entry, ToolStarted)]
    ended = {entry.id for entry in entries if isinstance(entry, ToolResult)}
    uses = {block["id"]: block for block in replies[-1].content if block["type"] == "tool_use"} if replies else {}
    if tool := next((each for each in started if each.id in uses and each.id not in ended), None):
        given = _input_in_words(uses[tool.id]["input"], _INPUT_WIDTH)
        step = {"turn": len(replies), "doing": "tool", "tool": tool.name, "input": given} | _since(tool)
    else:
        doing, last_tool = "waiting" if is_waiting else "model", started[-1].name if started else None
        step = {"turn": len(replies) + 1, "doing": doing, "tool": last_tool} | (_since(entries[-1]) if entries else {})
    tokens = {"input_tokens": usage.total_tokens - usage.output_tokens, "output_tokens": usage.output_tokens}
    return heading | step | tokens | {"cost_usd": usage.cost_usd}


def tools_of(call: Call, entries: Sequence[Entry]) -> list[str]:
    """Returns a line for each tool that an agent used. A long list keeps its beginning and its end."""
    if not any(isinstance(entry, ModelReply) and any(map(_is_use, entry.content)) for entry in entries):
        return []
    detail = CallDetail(CallInfo(call.id.number, call.task.kind, call.label, call.phase, None, 0))
    detail.read(entries)
    uses = [use for turn in detail.turns for use in turn.tools]
    if (left_out := len(uses) - _MOST_TOOLS) <= 0:
        return [*map(_line, uses)]
    middle = uses[_FIRST_TOOLS : _FIRST_TOOLS + left_out]
    gap = f"({left_out:,} more, of which {sum(use.is_error for use in middle):,} failed)"
    return [*map(_line, uses[:_FIRST_TOOLS]), gap, *map(_line, uses[_FIRST_TOOLS + left_out :])]


def _is_use(block: JsonObject) -> bool:
    return bool(block["type"].endswith("tool_use"))


def _line(use: ToolUse) -> str:
    failed = f"failed: {one_line(use.result or '', _LISTED_WIDTH)}"
    outcome = "no result" if use.result is None else failed if use.is_error else "ok"
    return f"{one_line(use.name, _LISTED_WIDTH)} {_input_in_words(use.input, _LISTED_WIDTH)} -> {outcome}"


def _input_in_words(given: Json, width: int) -> str:
    match given:
        case {"command": str(subject)} | {"file_path": str(subject)}:
            return one_line(subject, width)
    return one_line(readable_json(given), width)


def _since(entry: Entry) -> JsonObject:
    """Has the time as well, because a heartbeat can be several seconds old."""
    since = datetime.fromtimestamp(entry.at, UTC).isoformat(timespec="seconds")
    return {"for": duration(max(time.time() - entry.at, 0)), "since": since}
