"""Turns a transcript into one message, for a program that has lost its session and cannot load earlier turns."""

from perdure.agent.prompts import prompt
from perdure.agent.providers.program_session import result_blocks
from perdure.common.text import without_middle
from perdure.common.values import JsonObject, readable_json

_LONGEST_RECORD = 300_000
_SHORTEST_BLOCK = 300


def retold(messages: list[JsonObject]) -> list[JsonObject]:
    task, *later = messages
    if not later:
        return list(task["content"])
    lines = [line for message in later for block in message["content"] if (line := _line(message["role"], block))]
    # Long results are shortened first, so that every call is still named.
    room = _LONGEST_RECORD
    while room > _SHORTEST_BLOCK and sum(min(len(line), room) for line in lines) > _LONGEST_RECORD:
        room //= 2
    record = without_middle("\n\n".join(without_middle(line, room) for line in lines), _LONGEST_RECORD)
    return [*task["content"], {"type": "text", "text": prompt("taken_up").format(record=record)}]


def _line(role: str, block: JsonObject) -> str:
    match block["type"]:
        case "text":
            return f"[{role}] {block['text']}"
        case "tool_use":
            return f"[call {block['id']}] {block['name']}({readable_json(block['input'])})"
        case "tool_result":
            text = "\n".join(part.get("text", "(an image)") for part in result_blocks(block))
            return f"[{'error' if block.get('is_error') else 'result'} {block['tool_use_id']}] {text}"
    return ""
