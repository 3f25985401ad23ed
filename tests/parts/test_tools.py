import asyncio
import os
from pathlib import Path

import psutil
import pytest

from perdure.local.programs import RIPGREP, working_sandbox
from perdure.tools import TOOLS
from perdure.tools.tool import ToolError, Workbench
from perdure.workspace.bounds import Bounds, Rule
from perdure.workspace.files import Files
from perdure.workspace.sandbox import Shell


@pytest.fixture(params=["sandboxed", "full access"])
def tool(request, folder):
    confined = request.param == "sandboxed"
    rules = [Rule(folder.path, "write"), Rule(Path("/dev"), "hidden")] if confined else []
    bounds = Bounds(folder.path, folder.path, rules, network=False, confined=confined)
    shell = Shell(asyncio.run(working_sandbox()), bounds, {"PATH": os.environ["PATH"]})
    bench = Workbench(Files(bounds), shell, asyncio.run(RIPGREP.ensure()))
    return lambda name, **given: asyncio.run(TOOLS[name].use(bench, given))


def test_bash_reports_output_and_failure(tool):
    assert tool("Bash", command="echo out; echo err >&2; cat") == "out\nerr"
    with pytest.raises(ToolError, match="Exit code 3\nwhy"):
        tool("Bash", command="echo why; exit 3")


def test_bash_keeps_both_ends_of_huge_output(tool):
    said = tool("Bash", command="seq 1000000")
    assert (said[:4], said[-8:], len(said) < 31_000, "bytes left out" in said) == ("1\n2\n", "\n1000000", True, True)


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
    assert tool("Glob", pattern=f"{folder.path}/src/*.py") == f"{folder.path}/src/a.py"
    assert tool("Glob", pattern="*.rs", path="src") == "No files match."
    assert tool("Grep", pattern="-v", glob="*.py") == "src/a.py:2:-v here"
    assert tool("Grep", pattern="absent") == "No matches."
    with pytest.raises(ToolError, match="regex parse error"):
        tool("Grep", pattern="(")
