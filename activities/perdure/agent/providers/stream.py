"""Builds a reply from the Messages API's stream of events."""

from perdure.agent.provider import Reply
from perdure.common.values import Json, JsonObject, parse_json
from perdure.model.calls import Usage

_WEB_SEARCH_USD = 0.01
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
        self.has_begun = False

    @property
    def has_content(self) -> bool:
        return bool(self._blocks)

    def add(self, event: JsonObject) -> None:
        match event.get("type"):
            case "message_start":
                self.has_begun = True
                self._usage = event["message"].get("usage") or {}
            case "content_block_start":
                self.has_begun, self._blocks[event["index"]] = True, event["content_block"]
            case "content_block_delta" if field := _PIECES.get(event["delta"].get("type")):
                self._pieces.setdefault((event["index"], field), []).append(event["delta"][field])
            case "content_block_delta" if event["delta"].get("type") == "citations_delta":
                block = self._blocks[event["index"]]
                block["citations"] = [*(block.get("citations") or []), event["delta"]["citation"]]
            case "message_delta":
                self._ending |= {name: value for name, value in event["delta"].items() if value is not None}
                self._usage |= {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
            case "message_stop" if self.has_content:
                self._ending.setdefault("stop_reason", "end_turn")  # some gateways give none

    def add_whole(self, message: JsonObject) -> None:
        self.has_begun, self._blocks = True, dict(enumerate(message["content"]))
        self._usage, self._ending = (
            message.get("usage") or {},
            {**message, "stop_reason": message.get("stop_reason") or "end_turn"},
        )

    def reply(self) -> Reply | None:
        """Returns the complete reply, or None if the stream ended before the model finished."""
        if not self._ending.get("stop_reason"):
            return None
        for (index, field), pieces in self._pieces.items():
            block, text = self._blocks[index], "".join(pieces)
            if field == "signature":
                block[field] = text
            elif field != "partial_json":
                block[field] = (block.get(field) or "") + text
            elif text:
                block["input"] = _tool_input(text)
        counts = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        given, made, read, written = (int(self._usage.get(name) or 0) for name in counts)
        detail = (self._ending.get("stop_details") or {}).get("explanation")
        searches = int((self._usage.get("server_tool_use") or {}).get("web_search_requests") or 0)
        usage = Usage(given, made, read, written, cost_usd=searches * _WEB_SEARCH_USD, requests=1)
        return Reply(list(self._blocks.values()), self._ending["stop_reason"], usage, detail)


def _tool_input(text: str) -> Json:
    try:
        value = parse_json(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
