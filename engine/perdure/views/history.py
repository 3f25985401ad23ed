"""A run's public history: the workflow's events, with what the calls' transcripts add."""

from collections.abc import Iterator

from perdure.common.text import one_line
from perdure.common.values import JsonObject, readable_json

_INTERNAL = ("identity", "files", "final", "source")
_WIDTH = 300


def from_event(event: JsonObject) -> JsonObject:
    public = {name: value for name, value in event.items() if name not in _INTERNAL}
    if "why_live" in event:
        public["why_live"] = {name: event["why_live"][name] for name in ("code", "message")}
    return public


def from_entry(entry: JsonObject, turn: int) -> Iterator[JsonObject]:
    """`turn` counts the call's replies, this entry included."""
    match entry["type"]:
        case "reply":
            yield {"type": "turn", "turn": turn, "stop_reason": entry["stop_reason"], "usage": entry["usage"]}
            for block in entry["content"]:
                if block["type"] == "tool_use":
                    given = one_line(readable_json(block["input"]), _WIDTH)
                    yield {"type": "tool", "turn": turn, "id": block["id"], "name": block["name"], "input": given}
        case "tool_result" if entry.get("is_error"):
            yield {
                "type": "tool_failed",
                "turn": turn,
                "id": entry["id"],
                "message": one_line(entry["content"], _WIDTH),
            }
        case "error" if entry["kind"] == "outage":
            yield {"type": "retry", "turn": turn + 1, "cause": entry["message"]}
        case "compaction":
            yield {"type": "compaction", "turn": turn, "usage": entry["usage"]}
