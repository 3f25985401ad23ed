"""What --allow-host opens to commands, and what it leaves closed. Every server is on loopback."""

import asyncio
import base64
import io
import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import sys
import tarfile
import threading
import zipfile
from contextlib import ExitStack, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest
import uvloop

from perdure.common.errors import Refused
from perdure.local.state import read_services
from perdure.planning.grant_limits import GrantLimits
from perdure.planning.requests import read_request
from perdure.workspace.sandbox.bounds import Bounds, Rule
from perdure.workspace.sandbox.probe import working_sandbox
from perdure.workspace.sandbox.shell import Shell
from support.lab import Folder, cached_only, free_port
from support.model import echo, turns, use

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="On macOS, commands share the machine's loopback.")


class Site(ThreadingHTTPServer):
    """Serves a folder. As a proxy, it answers for every name itself, and joins every tunnel to `tunnels_to`."""

    def __init__(self, folder, tls=None):
        super().__init__(("127.0.0.1", 0), partial(_Pages, directory=folder))
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.address, self.seen, self.tunnels_to = f"127.0.0.1:{self.server_port}", [], None
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Pages(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def parse_request(self):
        if is_valid := super().parse_request():
            self.server.seen.append((self.command, self.path, self.headers))
            self.path = re.sub(r"^http://[^/]*", "", self.path)
        return is_valid

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def do_CONNECT(self):
        def copy(source, target):
            with suppress(OSError):
                while data := source.recv(65536):
                    target.sendall(data)
                target.shutdown(socket.SHUT_WR)

        with socket.create_connection(self.server.tunnels_to.server_address) as server:
            self.send_response(200)
            self.end_headers()
            threading.Thread(target=copy, args=(self.connection, server), daemon=True).start()
            copy(server, self.connection)
        self.close_connection = True

    def log_message(self, *_):
        pass


@pytest.fixture
def pages(tmp_path):
    (pages := Folder(tmp_path / "pages")).write("page", "hello\n")
    return pages


@pytest.fixture
def site(pages):
    with ExitStack() as stack:
        yield lambda tls=None: stack.enter_context(Site(pages.path, tls))


@pytest.fixture
def upstream(site, tmp_path):
    """The worker's own proxy. Behind it is an HTTPS server, with a certificate that only the worker's variables trust."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test -addext"
    names = "subjectAltName=DNS:registry.test,DNS:other.test"
    subprocess.run([*make.split(), names, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    proxy = site()
    proxy.tunnels_to = site(tls)
    os.environ.update(dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://me:dummy%21@{proxy.address}"))
    trust = ("CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO")
    os.environ.update(dict.fromkeys(trust, str(certificate)))
    return proxy


@pytest.fixture(scope="module")
def sandbox():
    return asyncio.run(working_sandbox())


@pytest.fixture
def sh(sandbox, folder):
    """Runs a command in the real sandbox, with this process as its worker."""

    def run(command, *hosts):
        rules = [Rule(folder.path, "write"), Rule(Path("/dev"), "hidden"), Rule(Path("/proc"), "hidden")]
        bounds = Bounds(folder.path, folder.path, rules, network=False, hosts=hosts)
        env = {"PATH": os.environ["PATH"], "HOME": str(folder.path), "TMPDIR": str(folder.path)}
        return uvloop.run(Shell(sandbox, bounds, env).run(["bash", "-c", command], timeout=100, keep=10_000))

    return run


def raw(text):
    """A command that sends the proxy exactly this text, and prints the answer."""
    return f"exec 5<> /dev/tcp/127.0.0.1/${{http_proxy##*:}}; printf '{text}' >&5; cat <&5"


@linux_only
@cached_only
def test_every_kind_of_command_reaches_the_allowed_server_and_no_other(lab, site):
    allowed, beside = site(), site()
    lab.workspace.commit()
    lab.run("return 1")
    closed = (beside.address, read_services(lab.home).address)
    tries = [f"curl -sf {how} {address}/page" for address in (allowed.address, *closed) for how in ("", "--noproxy ''")]
    command = "; ".join(f"{each}; echo $?" for each in tries)
    lab.model.answer = turns(use("Bash", command=command), echo)
    reach = json.dumps(["curl", "-sf", f"{allowed.address}/page"])
    body = f"""const tree = perdure.worktree({{ setup: {reach} }})
        await perdure.exec(['touch', 'made'], {{ worktree: tree }})
        const {{ merged }} = await perdure.merge(tree, {{ check: {reach} }})
        return [await agent('a'), (await perdure.exec(['sh', '-c', {json.dumps(command)}])).stdout, merged]"""
    summary = lab.run(body, allow_exec=True, allow_host=[allowed.address, "localhost"])
    assert summary.status == "completed", summary
    said, printed, merged = summary.result
    codes = ["hello", "0", "hello", "0", "7", "22", "7", "22"]
    assert (said.split()[:8], printed.split(), merged, beside.seen) == (codes, codes, True, [])
    assert len(allowed.seen) >= 6
    assert f"would need --allow-host {beside.address}" in said
    assert f"Network: only {allowed.address}, localhost:80, localhost:443." in lab.model.requests[0].system


@cached_only
def test_an_agent_reaches_its_own_server_and_an_allowed_one(lab, site):
    allowed, port = site(), free_port()
    lab.workspace.write("own", "mine")
    serve = f"curl -so copy localhost:{allowed.server_port}/page; {sys.executable} -m http.server {port}"
    fetch = f"until curl -s localhost:{port}/copy; do sleep 0.05; done; curl -s {allowed.address}/page"
    lab.model.answer = turns(use("Bash", command=serve, run_in_background=True), use("Bash", command=fetch), echo)
    assert lab.run("return await agent('a')", allow_host=[f"localhost:{allowed.server_port}"]).result == "hello\nhello"


@cached_only
def test_a_resume_reuses_an_agent_only_if_it_had_the_same_hosts(lab):
    first = lab.run("return await agent('a')", allow_host=["a.test", "b.test"])
    second = lab.resume(first, allow_host=["b.test", "a.test"])
    assert (second.result, len(lab.model.requests)) == ("ok", 0)
    assert (lab.resume(second, allow_host=["a.test"]).result, len(lab.model.requests)) == ("ok", 1)


def test_http_and_https_go_through_the_worker_s_proxy(sh, upstream, folder):
    folder.write("large", os.urandom(3 << 20))
    posts = [f"curl -s --data-binary @large {scheme}://registry.test/ | cmp - large" for scheme in ("http", "https")]
    done = sh(
        f"set -e; curl -s http://REGISTRY.test/page https://registry.test/page; {'; '.join(posts)}; env",
        "registry.test",
    )
    assert (done.exit_code, done.stdout[:12], done.stderr, "dummy" in done.stdout) == (0, "hello\nhello\n", "", False)
    assert [line[:2] for line in upstream.seen[:2]] == [
        ("GET", "http://registry.test/page"),
        ("CONNECT", "registry.test:443"),
    ]
    login = f"Basic {base64.b64encode(b'me:dummy!').decode()}"
    assert {headers["Proxy-Authorization"] for *_, headers in upstream.seen} == {login}


def test_a_refusal_names_the_flag(sh, upstream):
    urls = (
        "https://other.test",
        "http://sub.registry.test",
        "http://registry.test:8080",
        "http://registry.test@a.test",
    )
    done = sh(f"curl -sf {' '.join(urls)}", "registry.test")
    wanted = ["other.test", "sub.registry.test", "registry.test:8080", "a.test"]
    assert (re.findall(r"--allow-host (\S+)", done.stderr), upstream.seen) == (wanted, [])


def test_an_allowed_name_does_not_lead_to_another_on_the_same_server(sh, upstream):
    first, second = (
        f"GET http://{host}.test/page HTTP/1.1\\r\\nHost: other.test\\r\\n\\r\\n" for host in ("registry", "other")
    )
    assert sh(raw(first + second), "registry.test").stdout.count("hello") == 1
    assert [(path, headers["Host"]) for _, path, headers in upstream.seen] == [
        ("http://registry.test/page", "registry.test")
    ]

    done = sh("curl -s --connect-to other.test:443:registry.test:443 https://other.test/page", "registry.test")
    assert (done.stdout, "asked the server for 'other.test'" in done.stderr, upstream.tunnels_to.seen) == ("", True, [])


def test_plain_http_in_a_tunnel_is_held_to_its_host(sh, upstream, site):
    upstream.tunnels_to = plain = site()
    assert sh("curl -sp -H 'Host: other.test' http://registry.test/page", "registry.test").stdout == "hello\n"
    assert sh("curl -sp --request-target http://other.test/page http://registry.test/", "registry.test").stdout == ""
    assert [(path, headers["Host"]) for _, path, headers in plain.seen] == [("/page", "registry.test")]


@linux_only
def test_failures_are_explained_and_leave_nothing_open(sh):
    down, process = f"127.0.0.1:{free_port()}", psutil.Process()
    sh("true", down)
    before = process.num_fds(), process.children(recursive=True)
    assert f"could not reach {down}" in sh(f"curl -s {down}", down).stderr
    assert sh(f"curl -s --noproxy '' -o /dev/null -w '%{{http_code}}' {down}", down).stdout == "502"
    assert sh(raw("nonsense\\r\\n\\r\\n"), down).stdout.startswith("HTTP/1.1 502")
    assert sh(raw("GET /page HTTP/1.1\\r\\nHost: a\\r\\n\\r\\n"), down).stdout.startswith("HTTP/1.1 403")
    os.environ["HTTPS_PROXY"] = f"socks5://me:dummy@{down}"
    said = sh("curl -s https://registry.test", "registry.test").stderr
    assert ("Set HTTPS_PROXY" in said, "dummy" in said) == (True, False)
    assert process.num_fds() <= before[0]
    assert set(process.children(recursive=True)) <= set(before[1])


def test_pip_and_git_need_no_flags(sh, upstream, pages):
    with zipfile.ZipFile(pages.write("simple/tiny/tiny-1-py3-none-any.whl", ""), "w") as wheel:
        wheel.writestr("tiny.py", "installed\n")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    (origin := Folder(pages.path / "origin")).commit(file="cloned\n")
    origin.git("update-server-info")
    pip = f"{sys.executable} -m pip install -q --disable-pip-version-check -i https://registry.test/simple -t lib tiny"
    done = sh(f"{pip}; git clone -q https://registry.test/origin/.git; cat lib/tiny.py origin/file", "registry.test")
    assert done.stdout == "installed\ncloned\n", done.stderr


@pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed.")
def test_npm_needs_no_flags(sh, upstream, pages, folder):
    manifest = {"name": "tiny", "version": "1.0.0"}
    with tarfile.open(pages.path / "tiny.tgz", "w:gz") as package:
        (member := tarfile.TarInfo("package/package.json")).size = len(data := json.dumps(manifest).encode())
        package.addfile(member, io.BytesIO(data))
    version = {**manifest, "dist": {"tarball": "https://registry.test/tiny.tgz"}}
    pages.write("tiny", json.dumps({"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}))
    folder.write("package.json", "{}")
    folder.write(".npmrc", "registry=https://registry.test/\naudit=false\nupdate-notifier=false\nfetch-retries=0\n")
    done = sh("NPM_CONFIG_GLOBALCONFIG=none npm install tiny", "registry.test")
    assert done.exit_code == 0, done.stderr
    assert json.loads(folder.read("node_modules/tiny/package.json")) == manifest


@pytest.mark.ci_only
@linux_only
@pytest.mark.skipif(not shutil.which("psql"), reason="psql is not installed.")
def test_psql_reaches_a_local_database_at_its_own_address(sh, postgres):
    query = f"psql -Atc 'select 6 * 7' {postgres.new_database()}"
    assert sh(query, f"localhost:{postgres.port}").stdout == "42\n"
    assert "Connection refused" in sh(query, "localhost").stderr


@pytest.mark.parametrize(
    "value",
    [
        "",
        "https://a.test",
        "*.a.test",
        "a.test/x",
        "a.test:0",
        "a.test:65536",
        "a,b",
        "::1",
        "0.0.0.0:1",
        "127.1",
        "me:dummy@a",
    ],
)
def test_a_malformed_host_is_refused(value):
    for check in (lambda given: read_request({"script": "", **given}), GrantLimits.of):
        with pytest.raises(Refused, match=r"--allow-host .*is not understood: .*HOST:PORT") as refused:
            check({"allow_host": [value]})
        assert "dummy" not in str(refused.value)


def test_a_worker_grants_only_its_own_hosts():
    limits = GrantLimits.of({"allow_host": ["A.test", "[::1]:5432"]})
    limits.check_grants(read_request({"script": "", "allow_host": ["a.test:443", "[0::1]:5432"]}).options)
    with pytest.raises(Refused, match=r"does not grant --allow-host a\.test:22 --allow-host \[::1\]\."):
        limits.check_grants(read_request({"script": "", "allow_host": ["a.test:22", "[::1]"]}).options)
