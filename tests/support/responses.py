"""A scripted OpenAI Responses API on loopback. It takes the same scripts as the Messages API's stand-in."""

import json
import secrets
from dataclasses import dataclass

from support.model import Model, Reply, _Handler


@dataclass
class Request:
    body: dict
    key: str
    reply: Reply | None = None

    @property
    def items(self):
        return self.body["input"]

    @property
    def tools(self):
        """Newer models get them among the input, and in namespaces."""
        listed = [*(self.body.get("tools") or []), *(tool for item in self.items for tool in item.get("tools", []))]
        flat = [inner for tool in listed for inner in tool.get("tools", [tool])]
        return {tool.get("name", tool["type"]): tool for tool in flat}

    @property
    def effort(self):
        return self.body["reasoning"]["effort"]

    @property
    def results(self):
        return [{"content": item["output"]} for item in self.items if item.get("type", "").endswith("call_output")]


def _item(block):
    if block["type"] == "text":
        content = [{"type": "output_text", "text": block["text"]}]
        return {"type": "message", "id": f"msg_{secrets.token_hex(8)}", "role": "assistant", "content": content}
    if block["type"] == "tool_use":
        arguments = block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])
        return {"type": "function_call", "call_id": block["id"], "name": block["name"], "arguments": arguments}
    return block


def _events(reply):
    response = {"id": f"resp_{secrets.token_hex(8)}"}
    yield {"type": "response.created", "response": response}
    thought = {"type": "reasoning", "id": f"rs_{secrets.token_hex(8)}", "summary": [], "encrypted_content": "sealed"}
    for index, item in enumerate([thought, *map(_item, reply.blocks)]):
        yield {"type": "response.output_item.added", "output_index": index, "item": item}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    cached = reply.usage.get("cache_read_input_tokens", 0)
    given = reply.usage.get("input_tokens", 100) + cached
    response["usage"] = {
        "input_tokens": given,
        "input_tokens_details": {"cached_tokens": cached},
        "output_tokens": reply.tokens,
        "total_tokens": given + reply.tokens,
    }
    if reply.stop == "max_tokens":
        response["incomplete_details"] = {"reason": "max_output_tokens"}
        yield {"type": "response.incomplete", "response": response}
    elif not reply.breaks:
        yield {"type": "response.completed", "response": response}


class Responses(Model):
    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _ResponsesHandler


class _ResponsesHandler(_Handler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = Request(body, self.headers.get("authorization", "").removeprefix("Bearer "))
        if self.path == "/v1/alpha/search":
            found = json.dumps({"output": "what was found"}).encode()
            return self._send(200, found, {"content-type": "application/json"})
        if self.path != "/v1/responses":
            self.server.faults.append(f"a request for {self.path}")
            return self._refuse(Reply(status=404))
        if request.key not in self.server.keys:
            return self._refuse(Reply(status=401, message=f"invalid key {request.key}"))
        self.server.requests.append(request)
        request.reply = self.server.answer(request)
        if request.reply.status != 200:
            return self._refuse(request.reply)
        stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in _events(request.reply))
        return self._send(200, stream.encode(), {"content-type": "text/event-stream"})
