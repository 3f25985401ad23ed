"""Turns a transcript's messages into the form that OpenTelemetry's conventions give them."""

from perdure.common.values import JsonObject


def as_message(message: JsonObject) -> JsonObject:
    return {"role": message["role"], "parts": _parts(message["content"])}


def text_part(text: str) -> JsonObject:
    return {"type": "text", "content": text}


def _parts(content: str | list[JsonObject]) -> list[JsonObject]:
    return [text_part(content)] if isinstance(content, str) else [_part(block) for block in content]


def _part(block: JsonObject) -> JsonObject:
    match block:
        case {"type": "text", "text": text}:
            return text_part(text)
        case {"type": "thinking", "thinking": text}:
            return {"type": "reasoning", "content": text}
        case {"type": "tool_use", "id": use_id, "name": name, "input": given}:
            return {"type": "tool_call", "id": use_id, "name": name, "arguments": given}
        case {"type": "tool_result", "tool_use_id": use_id, "content": content}:
            return {"type": "tool_call_response", "id": use_id, "response": _parts(content)}
    return {"type": block.get("type")}  # images and the like are too large for a span
