import asyncio
import os
import time
from pathlib import Path

import pytest

from perdure.settings.programs import RIPGREP
from perdure.tools.read_tracker import ReadTracker
from perdure.tools.registry import TOOLS
from perdure.tools.tool import ToolContext, ToolError
from perdure.workspace.sandbox.bounds import Bounds, Rule
from perdure.workspace.sandbox.files import Files
from perdure.workspace.sandbox.probe import working_sandbox
from perdure.workspace.sandbox.shell import Shell

A, B, C = "src/lib/a.ts", "src/lib/b.js", "test/lib/c.ts"
ODD = ["app/[id]/p.tsx", "my docs/d.md", "./~root"]


@pytest.fixture(scope="module")
def programs():
    return asyncio.run(working_sandbox()), asyncio.run(RIPGREP.ensure())


@pytest.fixture
def outside(tmp_path_factory):
    path = tmp_path_factory.mktemp("outside").resolve()
    for name in ("open/o.txt", "secret/s.txt", "open/key"):
        (path / name).parent.mkdir(exist_ok=True)
        (path / name).write_text("needle\n")
    return path


@pytest.fixture
def tool(programs, folder, outside):
    folder.git("init", "-q")
    folder.write(".gitignore", "deps/\n/src/gen/\n*.log\n")
    for name in (A, B, C, *ODD, "src/deps/x/i.ts", "src/gen/g.ts", "src/run.log"):
        folder.write(name, "needle\n")
    hidden = [Rule(path, "hidden") for path in (Path("/dev"), outside / "secret", outside / "open/key")]
    bounds = Bounds(folder.path, folder.path, [Rule(folder.path, "write"), *hidden], network=False)
    shell = Shell(programs[0], bounds, {"PATH": os.environ["PATH"]})
    context = ToolContext(Files(bounds), shell, programs[1], ReadTracker(time.time()))
    return lambda name, **given: asyncio.run(TOOLS[name].use(context, given))


def link(folder, links):
    for name, target in links.items():
        (folder.path / name).symlink_to(target)


@pytest.mark.parametrize(
    ("path", "glob", "expected"),
    [
        ("src", "lib/*.ts", [A]),
        ("src", "src/lib/*.ts", [A]),
        ("ROOT/src/", "./lib/*.ts", [A]),
        ("src", "ROOT/**/*.ts", [A]),
        ("src", "../test/**", [C]),
        (".", "./src/**", [A, B]),
        (".", "ROOT/src/*/?.[jk]s", [B]),
        (".", "/src/lib/*.ts", [A]),
        (".", "src", [A, B]),
        (".", "src/**.ts", [A]),
        (".", "{src,test}/**/*.{ts,rs}", [A, C]),
        (".", "*.js, test/**", [B, C]),
        (".", "*.{js,rs} c.ts", [B, C]),
        (".", "*.ts !test", [A]),
        ("src", "!lib/*.ts", [B]),
        (A, "*.ts", [A]),
        (A, "src/**", [A]),
        (A, "*.js", []),
        (".", "src/*", []),
        (".", "app/[id]/*", [ODD[0]]),
        (".", "my docs/*.md", [ODD[1]]),
        (".", "src/deps/**/*.ts", ["src/deps/x/i.ts"]),
        (".", "*.log", ["src/run.log"]),
    ],
)
def test_every_spelling_of_a_glob_selects_its_files(tool, folder, path, glob, expected):
    path, glob = (text.replace("ROOT", str(folder.path)) for text in (path, glob))
    assert tool("Glob", pattern=glob, path=path) == ("\n".join(expected) or "No files match.")
    lines = "\n".join(f"{name}:1:needle" for name in expected)
    assert tool("Grep", pattern="needle", path=path, glob=glob) == (lines or "No matches.")


def test_read_takes_the_paths_as_they_are(tool, folder):
    folder.write("two\nlines:1", "x")
    assert tool("Grep", pattern="^x") == "two\nlines:1:1:x"
    names = tool("Grep", pattern="needle", glob="**/*", output_mode="files_with_matches").splitlines()
    assert sorted(names) == sorted([A, B, C, *ODD])
    assert {tool("Read", file_path=name) for name in names} == {"1\tneedle"}


def test_links_are_followed_and_broken_ones_do_no_harm(tool, folder):
    os.mkfifo(folder.path / "pipe")
    link(folder, {"alias.ts": A, "alias.js": B, "test/src": "../src", "src/test": "../test", "to_pipe.ts": "pipe"})
    link(folder, {"src/up": "..", "self.ts": "self.ts", "gone.ts": "nowhere"})
    assert tool("Glob", pattern="*.ts", path="test").split() == [C, "test/src/lib/a.ts", "test/src/test/lib/c.ts"]
    assert tool("Glob", pattern="a*.ts").split()[:2] == ["alias.ts", A]
    assert tool("Grep", pattern="needle", glob="./*", type="js") == "alias.js:1:needle"


def test_links_lead_outside_or_into_ignored_folders_only_when_named(tool, folder, outside):
    link(folder, {"test/all": "/", "test/out": outside / "open", "test/pkg": "../src/deps/x", "test/git": "../.git"})
    link(folder, {"test/gen": "../src/gen"})
    found, note = tool("Grep", pattern="needle|repositoryformat", path="test").splitlines()
    assert found == f"{C}:1:needle"
    assert "not followed: test/all, test/gen, test/git, test/out, test/pkg." in note
    assert tool("Glob", pattern="test/out/*.txt") == "test/out/o.txt"
    assert tool("Glob", pattern="*", path="test/pkg") == "test/pkg/i.ts"


def test_links_show_nothing_that_is_hidden(tool, folder, outside):
    link(folder, {"test/dir": outside / "secret", "test/s": outside / "secret/s.txt", "test/k": outside / "open/key"})
    link(folder, {"test/o": outside / "open/o.txt"})
    assert tool("Grep", pattern="needle", path="test").splitlines()[:-1] == [f"{C}:1:needle", "test/o:1:needle"]
    assert tool("Glob", pattern="test/dir/* test/s test/k") == "No files match."
    assert tool("Glob", pattern="*.txt", path=str(outside)) == f"{outside}/open/o.txt"
    assert tool("Grep", pattern="needle", path=str(outside)) == f"{outside}/open/o.txt:1:needle"
    with pytest.raises(ToolError, match="hidden"):
        tool("Grep", pattern="needle", path="test/dir")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"-A": 1}, "f:2:hit|f-3-c|--|f:6:hit|f-7-Hit"),
        ({"-B": 1, "-n": False}, "f-a|f:hit|--|f-e|f:hit"),
        ({"context": 1, "-A": 0}, "f-1-a|f:2:hit|--|f-5-e|f:6:hit"),
        ({"-C": 2, "offset": 1, "head_limit": 2}, "f:2:hit|f-3-c|[Cut at 3 of 7 lines. Go on with offset 3.]"),
        ({"offset": 1, "head_limit": 1}, "f:6:hit"),
        ({"offset": 2}, "The results end before offset 2: they have 2 lines."),
        ({"-i": True, "output_mode": "count", "-C": 1}, "f:3"),
        ({"pattern": "c.d", "multiline": True}, "f:3:c|f:4:d"),
    ],
)
def test_greps_arguments(tool, folder, given, expected):
    folder.write("f", "a\nhit\nc\nd\ne\nhit\nHit\n")
    assert tool("Grep", **{"pattern": "hit", "path": "f", **given}).splitlines() == expected.split("|")


def test_grep_says_when_there_was_too_much_to_keep(tool, folder):
    folder.write("big", ("x" * 400 + "\n") * 25_000)
    assert tool("Grep", pattern="x", path="big", head_limit=1).endswith("some results are missing. Narrow it.]")


def test_a_binary_file_is_searched_only_when_named(tool, folder):
    folder.write("bin", b"\0word")
    assert tool("Grep", pattern="word") == "No matches."
    assert tool("Grep", pattern="word", path="bin").startswith("bin: binary file matches")


@pytest.mark.parametrize(
    ("name", "given", "said"),
    [
        ("Grep", {"include": "*.py"}, "include. The arguments are: pattern, path, glob, type, .*head_limit"),
        ("Glob", {"limit": 1}, "limit. The arguments are: pattern, path.$"),
        ("Grep", {"path": "absent"}, "absent does not exist"),
        ("Glob", {"path": "absent"}, "absent does not exist"),
        ("Grep", {"type": "nonsense"}, "unrecognized file type"),
        ("Grep", {"pattern": "(", "glob": "absent/*"}, "regex parse error"),
        ("Glob", {"pattern": "{a,b}" * 30}, "too many alternatives"),
    ],
)
def test_a_wrong_search_is_an_error(tool, name, given, said):
    with pytest.raises(ToolError, match=said):
        tool(name, **{"pattern": "x", **given})


def test_a_search_follows_a_limited_number_of_links(tool, folder):
    link(folder, {f"src/{number}": "../test" for number in range(100, 151)})
    *found, note = tool("Glob", pattern="c.ts", path="src").splitlines()
    assert found == [f"src/{number}/lib/c.ts" for number in range(100, 150)]
    assert "not followed: src/150." in note
