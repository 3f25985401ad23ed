import asyncio
import base64
import io
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from PIL import Image

from perdure.settings.programs import RIPGREP
from perdure.tools.read_tracker import ReadTracker
from perdure.tools.registry import TOOLS
from perdure.tools.tool import ToolContext, ToolError
from perdure.workspace.sandbox.bounds import Bounds, Rule
from perdure.workspace.sandbox.files import Files
from perdure.workspace.sandbox.probe import working_sandbox
from perdure.workspace.sandbox.shell import Shell


@pytest.fixture(params=["sandboxed", "full access"])
def new_agent(request, folder):
    """Gives a function that makes one agent's tools."""
    confined = request.param == "sandboxed"
    rules = [Rule(folder.path, "write"), Rule(Path("/dev"), "hidden")] if confined else []
    bounds = Bounds(folder.path, folder.path, rules, network=False, confined=confined)
    shell = Shell(asyncio.run(working_sandbox()), bounds, {"PATH": os.environ["PATH"]})
    ripgrep = asyncio.run(RIPGREP.ensure())

    def make(began=None):
        context = ToolContext(Files(bounds), shell, ripgrep, ReadTracker(began or time.time()))
        return lambda name, **given: asyncio.run(TOOLS[name].use(context, given))

    return make


@pytest.fixture
def tool(new_agent):
    return new_agent()


def test_bash_reports_output_and_failure(tool):
    assert tool("Bash", command="echo out; echo err >&2; cat") == "out\nerr"
    with pytest.raises(ToolError, match="Exit code 3\nwhy"):
        tool("Bash", command="echo why; exit 3")


def test_huge_output_shows_both_ends_and_the_rest_can_be_read(tool):
    said = tool("Bash", command="seq 1000000")
    assert (said[:4], "\n1000000\n" in said, len(said) < 31_000) == ("1\n2\n", True, True)
    saved = re.search(r"The rest is in (.*)\. Use", said)[1]
    assert tool("Read", file_path=saved, offset=500_000, limit=1).startswith("500000\t500000\n")
    assert "The rest is in" in tool("Grep", pattern="^12", path=saved)
    with pytest.raises(ToolError, match=r"(?s)^Exit code 1\ny\n.*The rest is in"):
        tool("Bash", command="yes | head -c 50000000; exit 1")


def test_read_goes_on_in_a_very_long_line(tool, folder):
    line = "".join(f"é{number}," for number in range(7000))
    folder.write("a", f"\ufeff{line}\r\nshort\r\n")
    pieces = [tool("Read", file_path="a", column=column).splitlines()[0] for column in (1, 16_001, 32_001)]
    assert pieces[0].endswith(" [This line goes on at column 16001.]")
    assert "".join(piece[2:].partition(" [")[0] for piece in pieces) == line


@pytest.mark.parametrize("kind", ["png", "jpeg", "gif", "webp"])
def test_read_shows_an_image_at_a_size_that_a_model_takes(tool, folder, kind):
    Image.new("RGB", (9000, 900), "blue").save(data := io.BytesIO(), kind)
    folder.write("picture", data.getvalue())
    [block] = tool("Read", file_path="picture")
    shown = Image.open(io.BytesIO(base64.b64decode(block["source"]["data"])))
    assert (shown.size, Image.MIME[shown.format]) == ((1568, 157), block["source"]["media_type"])
    folder.write("picture", data.getvalue()[:40])
    with pytest.raises(ToolError, match="damaged"):
        tool("Read", file_path="picture")


def test_write_keeps_a_files_line_ends_and_mark(tool, folder):
    file = folder.write("a", "\ufeffone\r\n")
    assert tool("Read", file_path="a") == "1\tone"
    tool("Write", file_path="a", content="one\ntwo\n")
    assert file.read_bytes() == "\ufeffone\r\ntwo\r\n".encode()


def test_agents_that_edit_one_file_at_once_lose_no_update(new_agent, folder):
    folder.write("a", "".join(f"<{number}>" for number in range(200)))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: new_agent()("Edit", file_path="a", old_string=f"<{n}>", new_string="."), range(200)))
    assert folder.read("a") == "." * 200


def test_an_agent_cannot_write_over_what_it_has_not_seen(new_agent, folder):
    os.utime(folder.write("a", "one two"), (1, 1))
    reader, stranger, other = (new_agent(began=2) for _ in range(3))
    reader("Read", file_path="a")
    other("Write", file_path="a", content="one two three")
    reader("Edit", file_path="./a", old_string="one", new_string="1")
    for agent in (reader, stranger, other):
        with pytest.raises(ToolError, match="has changed since you last saw it"):
            agent("Write", file_path="a", content="lost")
    assert reader("Read", file_path="a") == "1\t1 two three"
    reader("Edit", file_path="a", old_string="two", new_string="2")
    reader("Write", file_path=str(folder.path / "a"), content="1 2 3")
    assert folder.read("a") == "1 2 3"


def test_bash_survives_binary_output(tool):
    assert tool("Bash", command=r"printf 'a\377\0b'") == "a\ufffd\0b"


def test_bash_leaves_nothing_running(tool):
    duration = f"600.{os.getpid()}"
    assert tool("Bash", command=f"sleep {duration} & echo left") == "left"
    with pytest.raises(ToolError, match="so far\nThe command timed out"):
        tool("Bash", command=f"echo so far; sleep {duration} & sleep {duration}", timeout=1000)
    sleepers = [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", duration]]
    assert psutil.wait_procs(sleepers, timeout=10)[1] == []


def test_read_pages_through_a_file(tool, folder):
    folder.write("a", "one\r\ntwo\r\nthree")
    assert tool("Read", file_path="a") == "1\tone\n2\ttwo\n3\tthree"
    assert (
        tool("Read", file_path=str(folder.path / "a"), offset="2", limit=1)
        == "2\ttwo\n[There is more. Go on with offset 3.]"
    )


@pytest.mark.parametrize(
    ("name", "said"), [("binary", "not text"), ("pipe", "not a file"), (".", "not a file"), ("loop", "links")]
)
def test_read_refuses_what_is_not_text(tool, folder, name, said):
    folder.write("binary", b"\0\1")
    os.mkfifo(folder.path / "pipe")
    (folder.path / "loop").symlink_to("loop")
    with pytest.raises(ToolError, match=said):
        tool("Read", file_path=name)


def test_edit_changes_nothing_but_its_text(tool, folder):
    file = folder.write("a", b"\xef\xbb\xbfone\r\ntwo \xff\r\ntwo\r\n")
    file.chmod(0o755)
    for old, said in (("two", "2 times"), ("six", "not in a")):
        with pytest.raises(ToolError, match=said):
            tool("Edit", file_path="a", old_string=old, new_string="x")
    tool("Edit", file_path="a", old_string="one\ntwo", new_string="1\n1.5\ntwo")
    tool("Edit", file_path="a", old_string="two", new_string="2", replace_all=True)
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"\xef\xbb\xbf1\r\n1.5\r\n2 \xff\r\n2\r\n", 0o755)


def test_glob_and_grep_find_files_and_lines(tool, folder):
    folder.commit(
        **{
            "src/a.py": "x = 1\n-v here\n",
            "src/deep/b.py": "",
            "c.txt": "-v",
            "built/d.py": "-v",
            ".gitignore": "built/",
        }
    )
    assert tool("Glob", pattern="**/*.py") == "src/a.py\nsrc/deep/b.py"
    assert tool("Glob", pattern=f"{folder.path}/src/*.py") == "src/a.py"
    assert tool("Glob", pattern="*.rs", path="src") == "No files match."
    assert tool("Grep", pattern="-v", glob="*.py") == "src/a.py:2:-v here"
    assert tool("Grep", pattern="absent") == "No matches."
    with pytest.raises(ToolError, match="regex parse error"):
        tool("Grep", pattern="(")


def test_edit_follows_the_line_ends_of_the_lines_that_it_changes(tool, folder):
    file = folder.write("a", b"a\r\nb\r\nc\nd\r\n")
    for old, new in (("\nb", ""), ("c", "c\nC"), ("d", "d\nD")):
        tool("Edit", file_path="a", old_string=old, new_string=new)
    assert file.read_bytes() == b"a\r\nc\nC\nd\r\nD\r\n"


def test_write_garbles_no_file_in_another_encoding(tool, folder):
    file = folder.write("a", "café".encode("cp1252"))
    shown = tool("Read", file_path="a").removeprefix("1\t")
    with pytest.raises(ToolError, match="not UTF-8"):
        tool("Write", file_path="a", content=shown + "!")
    assert file.read_bytes() == b"caf\xe9"


def test_a_picture_of_16_bits_keeps_its_shades(tool, folder):
    Image.new("I;16", (4, 4), 257 * 100).save(folder.path / "grey.png")
    [block] = tool("Read", file_path="grey.png")
    assert Image.open(io.BytesIO(base64.b64decode(block["source"]["data"]))).getpixel((0, 0)) == (100, 100, 100, 255)
