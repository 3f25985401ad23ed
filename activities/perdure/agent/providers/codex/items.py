"""Converts between the Responses API items that Codex stores and the transcript's blocks."""

import json
from pathlib import Path

from perdure.agent.prompts import prompt
from perdure.agent.providers.program_session import SessionGone, result_blocks
from perdure.common.values import Json, JsonObject, parse_json, readable_json
from perdure.model.calls import Usage

_SWAPPED_PREFIXES = {"mcp__": "ext__", "ext__": "mcp__"}
_OF_THE_MODEL = ("reasoning", "function_call", "custom_tool_call", "web_search_call")


def swapped(name: str) -> str:
    """Converts a tool's name to or from its name in Codex, which reserves `mcp__` for servers that it starts itself."""
    return _SWAPPED_PREFIXES.get(name[:5], name[:5]) + name[5:]


def dynamic_tool(tool: JsonObject) -> JsonObject:
    """Returns a tool's definition for Codex. The description repeats the schema, because Codex drops constraints."""
    schema = tool["input_schema"]
    description = f"{tool.get('description', '')}\n\n{prompt('whole_schema').format(schema=readable_json(schema))}"
    return {"type": "function", "name": swapped(tool["name"]), "description": description, "inputSchema": schema}


def is_from_model(item: JsonObject) -> bool:
    return item["type"] in _OF_THE_MODEL or item.get("role") == "assistant"


def blocks_of(items: list[JsonObject], has_web: bool) -> list[JsonObject]:
    blocks: list[JsonObject] = []
    has_answer = any(item.get("phase") == "final_answer" for item in items)
    for item in items:
        match item["type"]:
            case "message" if not (has_answer and item.get("phase") == "commentary"):
                blocks += [{"type": "text", "text": part["text"]} for part in item["content"] if "text" in part]
            case "web_search_call":
                blocks.append(_call("server_tool_use", item.get("id", ""), "WebSearch", item.get("action") or {}))
            case "function_call" if has_web and item.get("namespace") == "web":
                blocks.append(_call("server_tool_use", item["call_id"], "WebSearch", _input(item) or {}))
            case "function_call" | "custom_tool_call":
                # Codex refuses a call in another namespace, so perdure must not take it for one of its own.
                space = item.get("namespace")
                name = swapped(item["name"]) if space in (None, "", "functions") else f"{space}.{item['name']}"
                blocks.append(_call("tool_use", item["call_id"], name, _input(item)))
    return blocks


def usage_of(counts: JsonObject) -> Usage:
    read, written = counts.get("cachedInputTokens", 0), counts.get("cacheWriteInputTokens", 0)
    given = max(0, counts.get("inputTokens", 0) - read - written)
    return Usage(given, counts.get("outputTokens", 0), read, written, requests=1)


def items_of(messages: list[JsonObject]) -> list[JsonObject]:
    items: list[JsonObject] = []
    for message in messages:
        for block in message["content"]:
            match block["type"]:
                case "text":
                    part = {"type": "input_text" if message["role"] == "user" else "output_text", "text": block["text"]}
                    items.append({"type": "message", "role": message["role"], "content": [part]})
                case "tool_use":
                    call = {
                        "call_id": block["id"],
                        "name": swapped(block["name"]),
                        "arguments": readable_json(block["input"]),
                    }
                    items.append({"type": "function_call", **call})
                case "tool_result":
                    items.append(
                        {"type": "function_call_output", "call_id": block["tool_use_id"], "output": _output(block)}
                    )
    return items


def tool_response(result: JsonObject) -> JsonObject:
    parts = [
        {"type": "inputImage", "imageUrl": _url(part)}
        if part["type"] == "image"
        else {"type": "inputText", "text": part["text"]}
        for part in result_blocks(result)
    ]
    return {"contentItems": parts, "success": not result.get("is_error")}


def recorded_items(bookmark: JsonObject) -> list[JsonObject]:
    """Reads a thread's items up to the bookmark from Codex's record, including encrypted reasoning and summaries."""
    items: list[JsonObject] = []
    try:
        with Path(bookmark["record"]).open("rb") as lines:
            for entry in map(json.loads, lines):
                if entry["type"] == "compacted":
                    items = list(entry["payload"]["replacement_history"])
                elif entry["type"] == "response_item":
                    items.append(entry["payload"])
                    if entry["payload"].get("id") == bookmark["item"]:
                        # A new thread brings its own instructions and tools.
                        return [item for item in items if item.get("role") != "developer"]
    except (OSError, ValueError, LookupError, TypeError):
        pass
    raise SessionGone


def _call(kind: str, call_id: str, name: str, given: Json) -> JsonObject:
    return {"type": kind, "id": call_id, "name": name, "input": given}


def _input(item: JsonObject) -> Json:
    try:
        value = parse_json(item.get("arguments", ""))
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _output(result: JsonObject) -> Json:
    if isinstance(result["content"], str):
        return result["content"]
    return [
        {"type": "input_image", "image_url": _url(part)}
        if part["type"] == "image"
        else {"type": "input_text", "text": part["text"]}
        for part in result["content"]
    ]


def _url(image: JsonObject) -> str:
    return f"data:{image['source']['media_type']};base64,{image['source']['data']}"
