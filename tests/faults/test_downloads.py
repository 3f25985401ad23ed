"""Fetching a program, from a conda channel on loopback."""

import asyncio
import hashlib
import io
import json
import os
import random
import subprocess
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from perdure.common.errors import Refused
from perdure.settings.programs import BUBBLEWRAP, Program

CONTENT = random.Random(0).randbytes(200_000)
FETCH = """
import asyncio, sys
from perdure.settings.programs import Program, Refused
try:
    print(asyncio.run(Program("a-tool", "a-tool", "1.0", sys.argv[1]).ensure()))
except Refused as refused:
    sys.exit(str(refused))"""


class Channel(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.fault, self.downloads = f"http://127.0.0.1:{self.server_port}/channel", None, 0
        self.may_answer = threading.Event()
        self.may_answer.set()
        record = {"name": "a-tool", "version": "1.0", "build": "0", "build_number": 0, "subdir": "noarch"}
        files = {"info/index.json": json.dumps(record).encode(), "info/files": b"bin/a-tool\n", "bin/a-tool": CONTENT}
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:bz2") as archive:
            for name, data in files.items():
                (entry := tarfile.TarInfo(name)).size = len(data)
                archive.addfile(entry, io.BytesIO(data))
        self.package = packed.getvalue()
        self.index = {"a-tool-1.0-0.tar.bz2": record | {"sha256": hashlib.sha256(self.package).hexdigest()}}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        channel, status, body, missing = self.server, 200, b"", 0
        if self.path.endswith("/repodata.json"):
            body = json.dumps({"packages": channel.index if "/noarch/" in self.path else {}}).encode()
        elif self.path.endswith(".tar.bz2") and channel.fault != "missing":
            channel.may_answer.wait(300)
            channel.downloads += 1
            missing = 1000 if channel.fault == "cut" else 0
            body = b"<h1>Sign in to this network</h1>" if channel.fault == "other" else channel.package
        else:
            status = 404
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) - missing])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def bubblewrap():
    return asyncio.run(BUBBLEWRAP.ensure())


@pytest.fixture
def channel(bubblewrap, tmp_path):
    """With an empty cache, so whatever comes from the real one is found first."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path)
    with Channel() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def fetch(channel):
    return asyncio.run(Program("a-tool", "a-tool", "1.0", channel.url).ensure())


@pytest.mark.parametrize("fault", ["cut", "missing", "other"])
def test_a_download_that_goes_wrong_is_refused_and_leaves_nothing_in_the_way(channel, fault):
    channel.fault = fault
    with pytest.raises(Refused, match=r"(?s)could not be fetched.*Check the network.*install a-tool yourself"):
        fetch(channel)
    channel.fault = None
    assert fetch(channel).read_bytes() == CONTENT


def test_a_program_that_was_cleaned_out_of_the_cache_is_fetched_again(channel):
    fetch(channel).unlink()
    assert fetch(channel).read_bytes() == CONTENT


def test_two_that_need_a_program_at_once_both_say_so_and_share_one_download(channel):
    channel.may_answer.clear()
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    both = [subprocess.Popen([sys.executable, "-c", FETCH, channel.url], **streams) for _ in range(2)]
    assert [each.stderr.readline().startswith("Fetching a-tool") for each in both] == [True, True]
    channel.may_answer.set()
    assert {each.communicate()[0] for each in both} == {f"{fetch(channel)}\n"}
    assert channel.downloads == 1


@pytest.mark.parametrize(
    ("mount", "said"),
    [(["--size", "100000", "--tmpfs"], "is full. Free some"), (["--tmpfs", "{}", "--remount-ro"], "writable")],
)
def test_a_cache_that_cannot_be_written_is_not_blamed_on_the_network(channel, bubblewrap, tmp_path, mount, said):
    confined = [bubblewrap, "--dev-bind", "/", "/", *(part.format(tmp_path) for part in mount), tmp_path]
    done = subprocess.run([*confined, sys.executable, "-c", FETCH, channel.url], capture_output=True, text=True)
    assert (said in done.stderr, "network" in done.stderr) == (True, False), done.stderr
