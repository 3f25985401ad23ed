"""Turns a transcript into one message, for a program that has lost its session and cannot load earlier turns."""

from perdure.agent.prompts import prompt
from perdure.agent.providers.program_session import news_in, result_blocks
from perdure.common.text import without_middle
from perdure.common.values import JsonObject, readable_json

_LONGEST_RECORD = 300_000
_SHORTEST_BLOCK = 300


def retold(messages: list[JsonObject]) -> list[JsonObject]:
    task, *later = messages
    if not later:
        return list(task["content"])
    # What was said last may be a thread's next prompt, so it is given whole, after the record.
    asked = [block for block in news_in(later) if block["type"] == "text"]
    told = ((message["role"], block) for message in later for block in message["content"])
    lines = [line for role, block in told if not any(block is each for each in asked) and (line := _line(role, block))]
    # Long results are shortened first, so that every call is still named.
    room = _LONGEST_RECORD
    while room > _SHORTEST_BLOCK and sum(min(len(line), room) for line in lines) > _LONGEST_RECORD:
        room //= 2
    record = without_middle("\n\n".join(without_middle(line, room) for line in lines), _LONGEST_RECORD)
    return [*task["content"], {"type": "text", "text": prompt("taken_up").format(record=record)}, *asked]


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
