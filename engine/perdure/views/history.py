"""Builds a run's public history from the workflow's events and the calls' transcripts."""

from collections.abc import Iterator

from perdure.common.text import one_line
from perdure.common.values import JsonObject, readable_json, to_plain
from perdure.model.entries import Compaction, Entry, ModelReply, RequestFailed, ToolResult
from perdure.model.events import CallQueued, Event
from perdure.views.detail import result_in_words

_INTERNAL = ("identity", "files", "final", "source")
_WIDTH = 300


def from_event(event: Event) -> JsonObject:
    public = {"at": event.at} | {name: value for name, value in to_plain(event).items() if name not in _INTERNAL}
    if isinstance(event, CallQueued) and event.why_live:
        public["why_live"] = {"code": event.why_live.code, "message": event.why_live.message}
    return public


def from_entry(entry: Entry, turn: int) -> Iterator[JsonObject]:
    """Yields the history's events for one transcript entry. `turn` counts the call's replies, this one included."""
    match entry:
        case ModelReply():
            yield {"type": "turn", "turn": turn, "stop_reason": entry.stop_reason, "usage": to_plain(entry.usage)}
            for block in entry.content:
                if block["type"] == "tool_use":
                    given = one_line(readable_json(block["input"]), _WIDTH)
                    yield {"type": "tool", "turn": turn, "id": block["id"], "name": block["name"], "input": given}
        case ToolResult(is_error=True):
            message = one_line(result_in_words(entry.content), _WIDTH)
            yield {"type": "tool_failed", "turn": turn, "id": entry.id, "message": message}
        case RequestFailed(kind="outage"):
            yield {"type": "retry", "turn": turn + 1, "cause": entry.message}
        case Compaction():
            yield {"type": "compaction", "turn": turn, "usage": to_plain(entry.usage)}
