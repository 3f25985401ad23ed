"""An endpoint for --notify, on loopback."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Post:
    headers: dict
    raw: bytes
    status: int

    @property
    def body(self):
        return json.loads(self.raw)


class Receiver(ThreadingHTTPServer):
    """`status` is what it answers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.status, self.posts = f"http://127.0.0.1:{self.server_port}/hook", 204, []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def taken(self, event):
        return [post for post in self.posts if post.status == 204 and post.body["event"] == event]

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        raw, status = self.rfile.read(int(self.headers["content-length"])), self.server.status
        self.server.posts.append(Post({name.lower(): value for name, value in self.headers.items()}, raw, status))
        self.send_response(status)
        self.send_header("location", self.server.url)
        self.end_headers()

    def log_message(self, *_):
        pass
