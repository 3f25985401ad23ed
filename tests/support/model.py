"""A scripted Messages API on loopback. It refuses what the real one refuses."""

import hashlib
import json
import re
import secrets
import select
import sys
import threading
import time
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.schema_rules import fault_in_tool

KEY = "dummy-key-for-tests"
_FIELDS = {"model", "max_tokens", "stream", "system", "messages", "tools", "tool_choice", "thinking", "output_config"}
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


@dataclass
class Reply:
    blocks: list = field(default_factory=list)
    stop: str = "end_turn"
    tokens: int = 10
    """More than the request's max_tokens cuts the reply there."""
    usage: dict = field(default_factory=dict)
    status: int = 200
    message: str = "scripted failure"
    headers: dict = field(default_factory=dict)
    breaks: str | None = None
    """How the stream goes wrong: "ends", "drops", "overloads", or "pings" until the model's `release`."""
    error_code: str | None = None
    page: tuple | None = None
    """A media type and a body, which a proxy or a gateway sends in place of the API's own reply."""
    notes: str = ""
    """The text of the thinking block, which is sent only if the request asks for it."""
    deltas: int = 2
    """How many pieces each text is sent in. With more than 2, each event is a write of its own."""


def say(text, **more):
    return Reply([{"type": "text", "text": text}], **more)


def tool_call(name, given):
    return {"type": "tool_use", "id": f"toolu_{secrets.token_hex(8)}", "name": name, "input": given}


def use(name, /, **given):
    return Reply([tool_call(name, given)], stop="tool_use")


def use_all(*calls):
    return Reply([tool_call(*call) for call in calls], stop="tool_use")


def deliver(value):
    return Reply([tool_call("StructuredOutput", value)], stop="tool_use")


def fail(status, message="scripted failure", **headers):
    return Reply(status=status, message=message, headers={k.replace("_", "-"): v for k, v in headers.items()})


def page(status=200, body="<html>Please sign in</html>", media_type="text/html"):
    return Reply(status=status, page=(media_type, body if isinstance(body, str) else json.dumps(body)))


def turns(*replies):
    """One reply for each turn, the last again and again. `echo` gives back the last tool result."""

    def answer(request):
        reply = replies[min(request.turn, len(replies) - 1)]
        return reply(request) if callable(reply) else reply

    return answer


def echo(request):
    return say(request.results[-1]["content"])


@dataclass
class Request:
    body: dict
    key: str | None
    size: int
    at: float = field(default_factory=time.monotonic)
    reply: Reply | None = None
    signature: str = ""
    """Unique to the reply."""
    headers: dict = field(default_factory=dict)
    id: str = field(default_factory=lambda: f"req_{secrets.token_hex(8)}")
    connection: object = None

    def is_open(self):
        """A client sends nothing while it waits, so its connection turns readable only when it has gone."""
        return not select.select([self.connection], [], [], 0)[0]

    @property
    def is_probe(self):
        return self.body["max_tokens"] <= 16 and "system" not in self.body

    @property
    def prompt(self):
        return self.body["messages"][0]["content"][0]["text"]

    @property
    def latest(self):
        """The request as if its thread began at the last prompt."""
        messages = self.body["messages"]
        start = max(at for at, m in enumerate(messages) if m["role"] == "user" and m["content"][0]["type"] == "text")
        return replace(self, body=self.body | {"messages": messages[start:]})

    @property
    def turn(self):
        return sum(message["role"] == "assistant" for message in self.body["messages"])

    @property
    def system(self):
        return self.body["system"][0]["text"]

    @property
    def tools(self):
        return {tool["name"]: tool for tool in self.body.get("tools", [])}

    @property
    def results(self):
        return [block for m in self.body["messages"] for block in m["content"] if block["type"] == "tool_result"]


def _prefix_digest(body, count):
    """What the thinking in message number `count` is bound to."""

    def unmarked(blocks):
        return [{name: value for name, value in block.items() if name != "cache_control"} for block in blocks]

    messages = [(message["role"], unmarked(message["content"])) for message in body["messages"][:count]]
    return hashlib.sha256(
        json.dumps([unmarked(body.get("system", [])), body.get("tools"), messages]).encode()
    ).hexdigest()[:16]


def _fault_in_message(body, index):
    message, following = body["messages"][index], body["messages"][index + 1 : index + 2]
    if not message["content"]:
        return "messages must have content"
    for place, block in enumerate(message["content"]):
        # The recordings of the first release have signatures without this part.
        if block.get("signature", "").partition("@")[2] not in ("", f"{place} {body['model']}"):
            return "a thinking block has moved, or is from another model"
        if block["type"] == "text" and not block["text"].strip():
            return "text content blocks must contain non-whitespace text"
        if block["type"] == "thinking" and block["signature"].partition(".")[0] != _prefix_digest(body, index):
            return "a thinking block does not match what came before it"
        if block["type"] == "tool_use" and not isinstance(block["input"], dict):
            return "tool_use.input must be an object"
    asked = [block["id"] for block in message["content"] if block["type"] == "tool_use"]
    answered = [block["tool_use_id"] for m in following for block in m["content"] if block["type"] == "tool_result"]
    return None if sorted(asked) == sorted(answered) else "each tool_use needs one tool_result in the next message"


def fault_in(body):
    if extra := body.keys() - _FIELDS:
        return f"unexpected fields: {extra}"
    if body["max_tokens"] < 1:
        return "max_tokens must be positive"
    if body.get("tool_choice", {}).get("type") in ("any", "tool"):
        return "forced tool use is not supported"
    if "haiku-4-5" in body["model"] and ("output_config" in body or "thinking" in body):
        return "this model has no effort and no adaptive thinking"
    for tool in body.get("tools", []):
        if not re.fullmatch(r"[\w-]{1,64}", tool["name"], re.A):
            return "a tool's name must be up to 64 letters, digits, dashes and underscores"
        if tool.get("type") in ("web_search_20250305", "web_fetch_20250910"):
            continue
        if fault := fault_in_tool(tool):
            return fault
    blocks = [*body.get("system", []), *(block for message in body["messages"] for block in message["content"])]
    if len(set(ids := [block["id"] for block in blocks if block["type"] == "tool_use"])) < len(ids):
        return "tool_use ids must be unique"
    lives = [block["cache_control"].get("ttl", "5m") for block in blocks if "cache_control" in block]
    if lives != sorted(lives):
        return "a cache entry of 1h may not follow one of 5m"
    text = json.dumps(body, ensure_ascii=False)
    if text.count('"cache_control": {') > 4:
        return "at most 4 blocks may have cache_control"
    if not text.isascii() and any("\ud800" <= character <= "\udfff" for character in text):
        return "the body holds a lone surrogate"
    return next(filter(None, (_fault_in_message(body, index) for index in range(len(body["messages"])))), None)


def _events(request):
    reply, limit = request.reply, request.body["max_tokens"]
    usage = {"input_tokens": 100, "output_tokens": 1, **reply.usage}
    opening = {
        "id": f"msg_{secrets.token_hex(8)}",
        "model": request.body["model"],
        "role": "assistant",
        "content": [],
        "usage": usage,
    }
    yield {"type": "message_start", "message": opening}
    yield {"type": "ping"}
    for index, block in enumerate([{"type": "thinking"}, *reply.blocks]):
        if block["type"] == "thinking":
            notes = reply.notes if request.body.get("thinking", {}).get("display") == "summarized" else ""
            start = {**block, "thinking": "", "signature": ""}
            deltas = [("thinking_delta", "thinking", notes)] * bool(notes)
            deltas.append(
                (
                    "signature_delta",
                    "signature",
                    request.signature + f"@{index} {request.body['model']}" * ("." in request.signature),
                )
            )
        elif block["type"] == "text":
            start, deltas = {**block, "text": ""}, [("text_delta", "text", block["text"])]
            start.pop("citations", None)
        elif "input" not in block:
            start, deltas = block, []
        else:
            text = block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])
            start, deltas = {**block, "input": {}}, [("input_json_delta", "partial_json", text)]
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for kind, name, text in deltas:
            count = 1 if name == "signature" else reply.deltas if name == "text" else 2
            for piece in (text[len(text) * at // count : len(text) * (at + 1) // count] for at in range(count)):
                yield {"type": "content_block_delta", "index": index, "delta": {"type": kind, name: piece}}
        for citation in block.get("citations", []):
            delta = {"type": "citations_delta", "citation": citation}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    if reply.breaks == "overloads":
        yield {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    if reply.breaks in (None, "pings"):
        stop = "max_tokens" if reply.tokens > limit else reply.stop
        yield {
            "type": "message_delta",
            "delta": {"stop_reason": stop},
            "usage": {"output_tokens": min(reply.tokens, limit)},
        }
        yield {"type": "message_stop"}


class Model(ThreadingHTTPServer):
    """Set `answer` to a function from a Request to a Reply. It may block. `probe` answers the probes."""

    request_queue_size = 512
    is_strict = True
    """False answers any client, and spends no time on checks."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.release = threading.Event()
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self):
        self.release.set()
        self.release = threading.Event()
        self.answer = lambda request: say("ok")
        self.probe = lambda request: say("Hi")
        self.keys = {KEY}
        self.requests, self.probes, self.faults = [], [], []

    def answer_all(self, answer):
        """As when the provider or the account is at fault."""
        self.answer = self.probe = answer

    def hold(self, request):
        """An answer that waits for `release`."""
        self.release.wait(300)
        return say("released")

    @property
    def prompts(self):
        """One for each call that began."""
        return [request.prompt for request in self.requests if request.turn == 0]

    def close(self):
        self.release.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError | json.JSONDecodeError):  # clients are killed on purpose
            self.faults.append(repr(sys.exception()))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    _request_id = "req_0"

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["content-length"]))
        request = Request(json.loads(raw), self.headers.get("authorization", "").removeprefix("Bearer "), len(raw))
        request.headers, request.connection, self._request_id = self.headers, self.connection, request.id
        if self.server.is_strict and (refusal := self._check(request)):
            return self._refuse(refusal)
        (self.server.probes if request.is_probe else self.server.requests).append(request)
        request.reply = (self.server.probe if request.is_probe else self.server.answer)(request)
        if request.reply.page:
            media_type, body = request.reply.page
            return self._send(request.reply.status, body.encode(), {"content-type": media_type})
        if request.reply.status != 200:
            return self._refuse(request.reply)
        events = [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in _events(request)]
        if request.reply.breaks == "pings":
            return self._ping(events)
        first, *rest = events if request.reply.deltas > 2 else [b"".join(events)]
        self.close_connection = request.reply.breaks == "drops"
        missing = sum(map(len, rest)) + self.close_connection
        self._send(200, first, {"content-type": "text/event-stream"}, missing=missing)
        return self.wfile.writelines(rest)

    def _ping(self, events):
        self.close_connection, release = True, self.server.release
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n" + events[0])
        while not release.wait(0.1):
            self.wfile.write(events[1])
        self.wfile.write(b"".join(events[1:]))

    def _check(self, request):
        if self.path != "/v1/messages" or self.headers["content-type"] != "application/json":
            return fail(404, "not found")
        if request.key not in self.server.keys:
            return fail(401, f"invalid key {request.key}")
        if fault := fault_in(request.body):
            self.server.faults.append(fault)
            return fail(400, fault)
        request.signature = f"{_prefix_digest(request.body, len(request.body['messages']))}.{secrets.token_hex(6)}"
        return None

    def _refuse(self, reply):
        error = {"type": _ERROR_TYPES.get(reply.status, "api_error"), "message": reply.message}
        error |= {"details": {"error_code": reply.error_code}} if reply.error_code else {}
        body = json.dumps({"type": "error", "error": error}).encode()
        self._send(reply.status, body, {"content-type": "application/json", **reply.headers})

    def _send(self, status, body, headers, missing=0):
        self.send_response(status)
        for name, value in {"request-id": self._request_id, **headers, "content-length": len(body) + missing}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
