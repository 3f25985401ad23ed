"""A stand-in for GitHub on loopback, for the real git and gh. It is an HTTPS proxy that answers for one made-up host."""

import base64
import json
import re
import ssl
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import graphql
import trustme

from support.lab import Folder

HOST = "github.invalid"
TOKEN = "dummy-token-for-the-stand-in"
PAGE = 2  # so that every list has several pages
SCHEMA = graphql.build_schema("""
    type Query { repository(owner: String!, name: String!): Repository }
    type Repository { ref(qualifiedName: String!): Ref, pullRequest(number: Int!): PullRequest }
    type Ref { target: Commit }
    type Count { totalCount: Int! }
    type Rollup { state: String! }
    type Commit { oid: String!, statusCheckRollup: Rollup }
    type PullCommit { commit: Commit! }
    type PullCommits { nodes: [PullCommit] }
    type PullRequest {
      state: String!, mergeable: String!, headRefOid: String!, baseRefName: String!, updatedAt: String!, mergedAt: String
      mergeCommit: Commit, comments: Count!, reviews: Count!, commits(last: Int): PullCommits!
    }""")


@dataclass
class Pull:
    number: int
    head: str
    base: str
    title: str
    body: str
    draft: bool
    state: str = "OPEN"
    last_head: str = ""
    merge_commit: str | None = None
    merged_at: str | None = None
    updated_at: int = 0
    comments: list = field(default_factory=list)
    reviews: list = field(default_factory=list)
    line_comments: list = field(default_factory=list)


class GitHub(ThreadingHTTPServer):
    """`ci` takes a pull request and its head, and returns the log of a failure or None. `trouble` may answer first."""

    daemon_threads = True

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.bare, self.clone, self.bin = (Folder(root / name) for name in ("acme/app.git", "person", "bin"))
        self.bare.git("init", "-q", "--bare", "-b", "main")
        authority, self.tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(HOST).configure_cert(self.tls)
        certificate = str(self.bin.write("ca.pem", authority.cert_pem.bytes()))  # the sandbox shows folders of the PATH
        self.variables = {
            "HTTPS_PROXY": f"http://127.0.0.1:{self.server_port}",
            "SSL_CERT_FILE": certificate,
            "GIT_SSL_CAINFO": certificate,
            "GH_ENTERPRISE_TOKEN": TOKEN,
        }
        self.token, self.pulls, self.looks, self.lock, self._ids = TOKEN, [], 0, threading.RLock(), count(1000)
        self.permissions = {"owner": "admin", "writer": "write", "reader": "read"}
        self.ci, self.trouble = lambda pull, head: None, lambda method, path: None
        self._mergeable = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def host(self, workspace):
        """Takes a workspace's main, and becomes its origin under an SSH address."""
        workspace.git("push", "-q", str(self.bare.path), "main")
        workspace.git("remote", "add", "origin", f"git@{HOST}:acme/app.git")
        workspace.git("update-ref", "refs/remotes/origin/main", "main")
        self.clone.git("clone", "-q", str(self.bare.path), ".")

    # What people do

    def open(self):
        return [pull for pull in self.pulls if pull.state == "OPEN"]

    def files(self, pull):
        return self.bare.git("diff", "--name-only", f"{pull.base}...{self.head_of(pull)}").split("\n")

    def head_of(self, pull):
        if pull.state == "OPEN":
            pull.last_head = self.bare.git("rev-parse", pull.head)
        return pull.last_head

    def push(self, branch, command, message="A person's work"):
        with self.lock:
            self._check_out(branch)
            subprocess.run(["bash", "-ec", command], cwd=self.clone.path, check=True)
            self.clone.git("add", "-A")
            self.clone.git("commit", "-qm", message)
            self.clone.git("push", "-q", "origin", f"HEAD:{branch}")
            return self.clone.git("rev-parse", "HEAD")

    def merge(self, pull, *, squash=False, delete=True):
        """A squash keeps nothing of the commits' messages. Returns False if it conflicts."""
        with self.lock:
            if not self._can_merge(pull):
                return False
            self._check_out(pull.base)
            self.clone.git("merge", "-q", "--no-commit", "--squash" if squash else "--no-ff", self.head_of(pull))
            self.clone.git("commit", "-qm", f"Merge pull request #{pull.number}", "--allow-empty")
            self.clone.git("push", "-q", "origin", f"HEAD:{pull.base}")
            pull.merge_commit, pull.merged_at = self.clone.git("rev-parse", "HEAD"), str(next(self._ids))
            self.end(pull, "MERGED")
            if delete:
                for above in (each for each in self.open() if each.base == pull.head):
                    above.base = pull.base
                self.bare.git("branch", "-qD", pull.head)
            return True

    def end(self, pull, state="CLOSED"):
        with self.lock:
            self.head_of(pull)
            pull.state, pull.updated_at = state, next(self._ids)

    def say(self, pull, login, body, kind="comments", **more):
        with self.lock:
            user = {"login": login, "type": "Bot" if login.endswith("[bot]") else "User"}
            getattr(pull, kind).append(said := {"id": next(self._ids), "user": user, "body": body, **more})
            pull.updated_at = said["id"]
            return said

    def _check_out(self, branch):
        self.clone.git("fetch", "-q")
        self.clone.git("checkout", "-q", "--detach", f"origin/{branch}")

    def _can_merge(self, pull):
        pair = self.bare.git("rev-parse", pull.base), self.head_of(pull)
        if pair not in self._mergeable:
            merge = subprocess.run(
                ["git", "merge-tree", "--write-tree", *pair], cwd=self.bare.path, capture_output=True
            )
            self._mergeable[pair] = merge.returncode == 0
        return self._mergeable[pair]

    # The API

    def graphql(self, given):
        def pull_request(_, number):
            pull = self.pulls[number - 1]
            head, is_open = self.head_of(pull), pull.state == "OPEN"
            rollup = {"state": "FAILURE" if is_open and self.ci(pull, head) else "SUCCESS"}
            return {
                "state": pull.state,
                "mergeable": "UNKNOWN" if not is_open else "MERGEABLE" if self._can_merge(pull) else "CONFLICTING",
                "headRefOid": head,
                "baseRefName": pull.base,
                "updatedAt": pull.updated_at,
                "mergedAt": pull.merged_at,
                "mergeCommit": pull.merge_commit and {"oid": pull.merge_commit},
                "comments": {"totalCount": len(pull.comments)},
                "reviews": {"totalCount": len(pull.reviews)},
                "commits": {"nodes": [{"commit": {"oid": head, "statusCheckRollup": rollup}}]},
            }

        def repository(_, owner, name):
            ref = lambda _, qualifiedName: {"target": {"oid": self.bare.git("rev-parse", qualifiedName)}}  # noqa: E731
            return {"ref": ref, "pullRequest": pull_request} if (owner, name) == ("acme", "app") else None

        self.looks += 1
        root = {"repository": repository}
        return graphql.graphql_sync(SCHEMA, given["query"], root, variable_values=given.get("variables")).formatted

    def rest(self, method, path, query, given):
        """Returns a status and a body. A list is cut into pages by the caller."""
        match method, path.split("/"):
            case "GET", ["pulls"]:
                is_wanted = lambda pull: query["state"] == "all" or pull.state == "OPEN"  # noqa: E731
                return 200, [
                    _plain(each) for each in self.pulls if f"acme:{each.head}" == query["head"] and is_wanted(each)
                ]
            case "POST", ["pulls"]:
                branches = self.bare.git("branch", "--format=%(refname:short)").split()
                is_doubled = any(pull.head == given["head"] for pull in self.open())
                if is_doubled or not {given["head"], given["base"]} <= set(branches) or len(given["body"]) > 65536:
                    return 422, {"message": "Validation Failed"}
                assert isinstance(given["draft"], bool)
                self.pulls.append(pull := Pull(len(self.pulls) + 1, **given))
                return 201, _plain(pull)
            case "PATCH", ["pulls", number]:
                assert set(given) == {"base"}
                self.pulls[int(number) - 1].base = given["base"]
                return 200, {}
            case "GET", ["pulls" | "issues" as place, number, "comments" | "reviews" as kind]:
                return 200, getattr(
                    self.pulls[int(number) - 1], "line_comments" if (place, kind) == ("pulls", "comments") else kind
                )
            case "POST", ["issues", number, "comments"]:
                return 201, self.say(self.pulls[int(number) - 1], "owner", given["body"])
            case "GET", ["collaborators", login, "permission"] if login in self.permissions:
                return 200, {"permission": self.permissions[login]}
            case "GET", ["commits", head, "check-runs"]:
                [pull] = [pull for pull in self.pulls if self.head_of(pull) == head] or [None]
                run = {"id": pull and pull.number, "name": "tests", "app": {"slug": "github-actions"}, "output": {}}
                return 200, {
                    "check_runs": [run | {"conclusion": "failure" if pull and self.ci(pull, head) else "success"}]
                }
            case "GET", ["commits", _, "status"]:
                return 200, {"statuses": []}
            case "GET", ["actions", "jobs", number, "logs"]:
                pull = self.pulls[int(number) - 1]
                return 200, f"\x1b[31m{self.ci(pull, self.head_of(pull))}\x1b[0m\n".encode()
        return 404, {"message": "Not Found"}


def _plain(pull):
    return {"number": pull.number, "html_url": f"https://{HOST}/acme/app/pull/{pull.number}"}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError):  # the client was killed
            super().handle()

    def do_CONNECT(self):
        if self.path != f"{HOST}:443":
            return self.send_error(403)
        self.send_response(200)
        self.end_headers()
        self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        self.setup()
        self.close_connection = False
        return None

    def finish(self):
        super().finish()
        self.request.close()

    def _answer(self):
        hub, url, body = self.server, urlsplit(self.path), self._body()
        scheme, _, secret = self.headers.get("Authorization", "").partition(" ")
        token = base64.b64decode(secret).decode().partition(":")[2] if scheme == "Basic" else secret
        if token != hub.token:
            return self._send(401, {"message": "Bad credentials"}, {"WWW-Authenticate": 'Basic realm="stand-in"'})
        if trouble := hub.trouble(self.command, url.path):
            return self._send(*trouble)
        with hub.lock:
            if url.path == "/api/graphql":
                return self._send(200, hub.graphql(json.loads(body)))
            if not (api := re.fullmatch(r"/api/v3/repos/acme/app/(.*)", url.path)):
                return self._serve_git(url, body)
            query = dict(parse_qsl(url.query))
            status, value = hub.rest(self.command, unquote(api[1]), query, json.loads(body or "null"))
        page, headers = int(query.get("page", 1)), {}
        if isinstance(value, list):
            if len(value) > page * PAGE:
                headers["Link"] = f'<https://{HOST}{url.path}?{urlencode(query | {"page": page + 1})}>; rel="next"'
            value = value[(page - 1) * PAGE : page * PAGE]
        return self._send(status, value, headers)

    do_GET = do_POST = do_PATCH = _answer

    def _body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _serve_git(self, url, body):
        env = {
            "GIT_PROJECT_ROOT": str(self.server.bare.path.parents[1]),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "owner",
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "PATH": "/usr/local/bin:/usr/bin:/bin",
        }
        said = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True).stdout
        head, _, content = said.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        self._send(int(headers.pop("Status", "200")[:3]), content, headers)

    def _send(self, status, value, headers=None):
        body = value if isinstance(value, bytes) else json.dumps(value).encode()
        kind = "text/plain" if isinstance(value, bytes) else "application/json; charset=utf-8"
        self.send_response(status)
        for name, text in {"Content-Type": kind, **(headers or {}), "Content-Length": len(body)}.items():
            self.send_header(name, str(text))
        self.end_headers()
        self.wfile.write(body)
