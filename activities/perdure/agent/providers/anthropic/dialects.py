"""Brings the replies of gateways and local servers into the form that the Messages API itself would have sent."""

import re
import secrets
from dataclasses import replace

from perdure.agent.provider import Reply, Request
from perdure.common.values import JsonObject

_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
_TOOL_ID = re.compile(r"[\w-]+", re.A)


def regular(reply: Reply, request: Request) -> Reply:
    stop, content = _STOP_REASONS.get(reply.stop_reason, reply.stop_reason), reply.content
    if any(block["type"] == "tool_use" for block in content):
        stop = "tool_use" if stop in ("end_turn", "stop_sequence") else stop
        content = _with_unique_ids(content, request.messages)
    return replace(reply, content=content, stop_reason=stop)


def _with_unique_ids(content: list[JsonObject], messages: list[JsonObject]) -> list[JsonObject]:
    """Gives a new id to each tool call whose id is missing, malformed or used. Results are matched to calls by id."""
    replies = (message["content"] for message in messages if message["role"] == "assistant")
    used = {block["id"] for blocks in replies for block in blocks if block["type"] == "tool_use"}

    def unique(call: JsonObject) -> JsonObject:
        given = call.get("id")
        is_sound = isinstance(given, str) and _TOOL_ID.fullmatch(given) and given not in used
        used.add(chosen := given if is_sound else f"toolu_{secrets.token_hex(12)}")
        return {**call, "id": chosen, "name": str(call.get("name") or "unnamed"), "input": call.get("input", {})}

    return [unique(block) if block["type"] == "tool_use" else block for block in content]
