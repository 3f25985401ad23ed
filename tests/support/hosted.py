"""The stand-ins that Claude Code and Codex are pointed at, with a trap for whatever else they would reach."""

import json
import socketserver
import threading
from contextlib import suppress

import psutil

from support.model import KEY, Model, _Handler, fail
from support.responses import Responses


class Messages(Model):
    """Checks the key, but not the fields, of which Claude Code sends more than perdure does."""

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _MessagesHandler


class _MessagesHandler(_Handler):
    def _check(self, request):
        request.key = request.key or self.headers.get("x-api-key")
        request.signature = "sealed" * 2  # it is sent in halves, and Claude Code keeps the last
        if self.path.partition("?")[0] != "/v1/messages":
            self.server.faults.append(f"a request for {self.path}")
            return fail(404)
        for message in request.body["messages"]:
            if isinstance(message["content"], str):
                message["content"] = [{"type": "text", "text": message["content"]}]
        return None if request.key in self.server.keys else fail(401, f"invalid key {request.key}")


class Trap(socketserver.TCPServer):
    """A proxy that passes nothing on."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        self.caught = []
        proxy = f"http://127.0.0.1:{self.server_address[1]}"
        names = {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "ALL_PROXY": proxy, "NO_PROXY": "127.0.0.1,localhost"}
        self.variables = names | {name.lower(): value for name, value in names.items()}
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def finish_request(self, request, client_address):
        self.caught.append(request.recv(200).partition(b"\r")[0].decode(errors="replace"))

    def close(self):
        self.shutdown()
        self.server_close()


class Hosted:
    def __init__(self, name):
        self.name, self.trap = name, Trap()
        if name == "codex":
            self.model, self.model_id, self.key_variable = Responses(), "gpt-5.6-sol", "OPENAI_API_KEY"
            address = {"OPENAI_BASE_URL": f"{self.model.url}/v1"}
        else:
            self.model, self.model_id, self.key_variable = Messages(), "claude-sonnet-4-6", "ANTHROPIC_API_KEY"
            address = {"ANTHROPIC_BASE_URL": self.model.url}
        self.variables = {self.key_variable: KEY, **address, **self.trap.variables}

    def script(self, *replies):
        """One reply for each request, the last again and again."""

        def answer(request):
            reply = replies[min(len(self.model.requests), len(replies)) - 1]
            return reply(request) if callable(reply) else reply

        self.model.answer = answer

    @property
    def last_sent(self):
        return json.dumps(self.model.requests[-1].body)

    @property
    def last_results(self):
        """As text."""
        contents = [result["content"] for result in self.model.requests[-1].results]
        return [c if isinstance(c, str) else "".join(part.get("text", "") for part in c) for c in contents]

    def close(self):
        self.model.close()
        self.trap.close()


def processes_in(folder):
    """The programs, and what watches over them, work in their agent's folder."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if (process.cwd().startswith(str(folder)) and "/dev/fd/" in " ".join(process.cmdline())) or (
                process.cwd().startswith(str(folder)) and process.name().startswith(("claude", "codex"))
            ):
                found.append(process)
    return found
