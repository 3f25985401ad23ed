"""Builds a reply from the Messages API's stream of events."""

from perdure.agent.provider import Reply
from perdure.common.values import Json, JsonObject, parse_json
from perdure.run.calls import Usage

_PIECES = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


class ReplyBuilder:
    def __init__(self) -> None:
        self._blocks: dict[int, JsonObject] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}
        self._usage: JsonObject = {}
        self._ending: JsonObject = {}

    @property
    def has_content(self) -> bool:
        return bool(self._blocks)

    def add(self, event: JsonObject) -> None:
        match event.get("type"):
            case "message_start":
                self._usage = event["message"].get("usage") or {}
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
            case "content_block_delta" if field := _PIECES.get(event["delta"].get("type")):
                self._pieces.setdefault((event["index"], field), []).append(event["delta"][field])
            case "message_delta":
                self._ending = event["delta"]
                self._usage |= {name: count for name, count in (event.get("usage") or {}).items() if count is not None}

    def reply(self) -> Reply | None:
        """None if the stream ended before the model did."""
        if not self._ending.get("stop_reason"):
            return None
        for (index, field), pieces in self._pieces.items():
            block, text = self._blocks[index], "".join(pieces)
            if field != "partial_json":
                block[field] = (block.get(field) or "") + text
            elif text:
                block["input"] = _tool_input(text)
        counts = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        given, made, read, written = (int(self._usage.get(name) or 0) for name in counts)
        detail = (self._ending.get("stop_details") or {}).get("explanation")
        usage = Usage(given, made, read, written, requests=1)
        return Reply(list(self._blocks.values()), self._ending["stop_reason"], usage, detail)


def _tool_input(text: str) -> Json:
    try:
        value = parse_json(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
