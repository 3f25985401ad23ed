"""The scripted model behind the wire format of Bedrock, Vertex or Foundry, on loopback."""

import base64
import hashlib
import hmac
import json
import re
import struct
import zlib
from urllib.parse import parse_qs, quote, unquote

from support.model import Model, Request, _events, _Handler, _prefix_digest, fail, fault_in

SECRET = "dummy-cloud-secret"
KEY_ID = "DUMMYKEYID"
CLOUDS = ("bedrock", "vertex", "foundry")
NO_LOOKUPS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "AZURE_TOKEN_CREDENTIALS": "AzureCliCredential",
}
"""These keep each library away from its cloud's metadata address."""
SECRET_VARIABLES = {
    "bedrock": "AWS_SECRET_ACCESS_KEY",
    "vertex": "CLOUDSDK_AUTH_ACCESS_TOKEN",
    "foundry": "ANTHROPIC_FOUNDRY_API_KEY",
}
_PATHS = {
    "bedrock": r"/model/(?P<model>[^/]+)/invoke-with-response-stream",
    "vertex": r"/v1/projects/my-project/locations/[\w-]+/publishers/anthropic/models/(?P<model>[^/]+):streamRawPredict",
    "foundry": r"/anthropic/v1/messages",
}
_LACKED_TOOLS = {"bedrock": ("web_search", "web_fetch"), "vertex": ("web_fetch",), "foundry": ()}
_ID_HEADERS = {"bedrock": "x-amzn-requestid", "vertex": "request-id", "foundry": "apim-request-id"}
_AMAZON_ERRORS = {
    400: "ValidationException",
    401: "ExpiredTokenException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    424: "ModelErrorException",
    429: "ThrottlingException",
}
_GOOGLE_ERRORS = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}


class Cloud(Model):
    """`keys` holds the secrets that it accepts. `sign_ins` counts the tokens that its OAuth endpoint has issued."""

    def __init__(self, name):
        super().__init__()
        self.name, self.RequestHandlerClass = name, _CloudHandler
        self.keys, self.sign_ins, self.token_seconds = {SECRET}, 0, 3600

    def variables(self, secret=SECRET):
        own = {
            "bedrock": {"ANTHROPIC_BEDROCK_BASE_URL": self.url, "AWS_REGION": "us-east-1", "AWS_ACCESS_KEY_ID": KEY_ID},
            "vertex": {
                "ANTHROPIC_VERTEX_BASE_URL": f"{self.url}/v1",
                "ANTHROPIC_VERTEX_PROJECT_ID": "my-project",
                "CLOUD_ML_REGION": "global",
            },
            "foundry": {"ANTHROPIC_FOUNDRY_BASE_URL": f"{self.url}/anthropic/"},
        }
        return NO_LOOKUPS | own[self.name] | {SECRET_VARIABLES[self.name]: secret}


def frame(headers, payload):
    """One message of Amazon's event stream."""
    head = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in {**headers, ":content-type": "application/json"}.items()
    )
    body = json.dumps(payload).encode()
    message = struct.pack(">II", 16 + len(head) + len(body), len(head))
    message += struct.pack(">I", zlib.crc32(message)) + head + body
    return message + struct.pack(">I", zlib.crc32(message))


def _frame_of(event):
    if event["type"] == "error":
        headers = {":message-type": "exception", ":exception-type": "throttlingException"}
        return frame(headers, {"message": "Too many tokens, please wait."})
    chunk = {"bytes": base64.b64encode(json.dumps(event).encode()).decode(), "p": "abcdef"}
    return frame({":message-type": "event", ":event-type": "chunk"}, chunk)


class _CloudHandler(_Handler):
    def do_POST(self):
        cloud, raw = self.server, self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/token":
            return self._issue_token(raw)
        request = Request(json.loads(raw), self._secret_in(raw), len(raw), headers=self.headers)
        self._request_id = request.id
        if refusal := self._check(request):
            return self._refuse(refusal)
        (cloud.probes if request.is_probe else cloud.requests).append(request)
        request.reply = reply = (cloud.probe if request.is_probe else cloud.answer)(request)
        if reply.page:
            return self._send(reply.status, reply.page[1].encode(), {"content-type": reply.page[0]})
        if reply.status != 200:
            return self._refuse(reply)
        if cloud.name == "bedrock":
            media_type, events = "application/vnd.amazon.eventstream", map(_frame_of, _events(request))
        else:
            media_type = "text/event-stream"
            events = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in _events(request))
        self.close_connection = reply.breaks == "drops"
        return self._send(200, b"".join(events), {"content-type": media_type}, missing=self.close_connection)

    def _issue_token(self, raw):
        """As Google's endpoint does for a service account."""
        assert parse_qs(raw.decode())["assertion"]
        self._request_id, self.server.sign_ins = "", self.server.sign_ins + 1
        self.server.keys.add(token := f"issued-token-{self.server.sign_ins}")
        issued = {"access_token": token, "expires_in": self.server.token_seconds}
        self._send(200, json.dumps(issued).encode(), {"content-type": "application/json"})

    def _secret_in(self, raw):
        given = self.headers.get("authorization", "")
        if given.startswith("AWS4-HMAC-SHA256 "):
            return next((key for key in self.server.keys if given.endswith(self._signature(key, given, raw))), None)
        return given.removeprefix("Bearer ") or self.headers["api-key"]

    def _signature(self, secret, given, raw):
        scope, names = re.search(
            rf"={KEY_ID}/(\d+/us-east-1/bedrock/aws4_request), SignedHeaders=(\S+),", given
        ).groups()
        headers = "".join(f"{name}:{self.headers[name]}\n" for name in names.split(";"))
        canonical = "\n".join(["POST", quote(self.path), "", headers, names, hashlib.sha256(raw).hexdigest()])
        signed = ["AWS4-HMAC-SHA256", self.headers["x-amz-date"], scope, hashlib.sha256(canonical.encode()).hexdigest()]
        key = f"AWS4{secret}".encode()
        for part in (*scope.split("/"), "\n".join(signed)):
            key = hmac.digest(key, part.encode(), "sha256")
        return key.hex()

    def _check(self, request):
        name, body = self.server.name, request.body
        if not (path := re.fullmatch(_PATHS[name], self.path)):
            return fail(404, "not found")
        if request.key not in self.server.keys:
            return fail(401, f"expired: {request.key} {self.headers['x-amz-security-token']}")
        is_sound = (
            bool(body.pop("anthropic_version", None)) == (name != "foundry")
            and ("model" in body) == (name == "foundry")
            and ("stream" in body) == (name != "bedrock")
            and not any(tool["name"] in _LACKED_TOOLS[name] for tool in body.get("tools", []))
        )
        body |= {key: unquote(value) for key, value in path.groupdict().items()}
        if fault := fault_in(body) if is_sound else f"this is not a body for {name}":
            self.server.faults.append(fault)
            return fail(400, fault)
        request.signature = f"{_prefix_digest(body, len(body['messages']))}.{request.id}"
        return None

    def _refuse(self, reply):
        status, headers = reply.status, {"content-type": "application/json", **reply.headers}
        match self.server.name:
            case "bedrock":
                headers["x-amzn-errortype"] = _AMAZON_ERRORS.get(status, "InternalServerException") + ":namespace"
                status, body = 403 if status == 401 else status, {"message": reply.message}
            case "vertex":
                error = {"code": status, "message": reply.message, "status": _GOOGLE_ERRORS.get(status, "INTERNAL")}
                body = [{"error": error}]
            case "foundry":
                code = "DeploymentNotFound" if status == 404 else str(status)
                body = {"error": {"code": code, "message": reply.message}}
        self._send(status, json.dumps(body).encode(), headers)

    def send_header(self, name, value):
        super().send_header(_ID_HEADERS[self.server.name] if name == "request-id" else name, value)
