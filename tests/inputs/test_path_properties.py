"""Containment among random links and `..`, judged by what the system itself finds at a path."""

import errno
import os
import random
from contextlib import suppress
from pathlib import Path

import pytest

from perdure.common.errors import Refused
from perdure.script.find import resolve_child
from perdure.script.parsed import Reference
from perdure.workspace.sandbox.bounds import Bounds, Rule
from perdure.workspace.sandbox.files import Files, OutOfBounds
from support.lab import script

SEEDS, ROUNDS = range(3), 250
# "work 2" begins like "work", which a comparison of text would take for being inside it.
FOLDERS = ("work", "work/a", "work/a/a", "work/kept", "work/hidden", "work 2", "work 2/a", "hidden")
STEPS = ("..", "..", ".", "a", "kept", "hidden", "work", "work 2", "x", "y")


class Maze:
    """Each folder has a script f that gives its own real path, and two links, x and y."""

    def __init__(self, root, seed):
        # Deep enough that a path's three `..` cannot lead out of the test's folder.
        self.top = root.resolve()
        self.root, self._random = self.top.joinpath(*"d" * 4), random.Random(seed)
        self.work, self.hidden = self.root / "work", [self.root / "hidden", self.root / "work/hidden"]
        for folder in (self.root / name for name in FOLDERS):
            folder.mkdir(parents=True)
            (folder / "f").write_text(script("", name=str(folder / "f")))
            for link in "xy":
                place = self.root / self._random.choice(FOLDERS) / self._random.choice(["", "", "f", "x", "new"])
                (folder / link).symlink_to(self._random.choice([place, os.path.relpath(place, folder)]))
        rules = [Rule(self.work, "write"), Rule(self.work / "kept", "read")]
        self.bounds = Bounds(self.work, root, rules + [Rule(path, "hidden") for path in self.hidden], network=False)

    def paths(self):
        """With where each really leads. One that holds a loop leads nowhere."""
        for _ in range(ROUNDS):
            start = self._random.choice(["", "", f"{self.root / self._random.choice(FOLDERS)}/"])
            steps = self._random.choices(STEPS, k=self._random.randrange(4))
            given = start + "/".join([*steps, self._random.choice(["f", "f", "x", "y", "new"])])
            yield given, Path(os.path.realpath(self.work / given))

    def is_hidden(self, path):
        return any(path.is_relative_to(folder) for folder in self.hidden)

    def is_writable(self, path):
        return path.is_relative_to(self.work) and not (self.is_hidden(path) or path.is_relative_to(self.work / "kept"))

    def contents(self):
        found = (Path(folder, name) for folder, folders, files in os.walk(self.top) for name in folders + files)
        return {path: os.readlink(path) if path.is_symlink() else path.is_dir() or path.read_bytes() for path in found}


@pytest.fixture(params=SEEDS)
def maze(request, tmp_path):
    return Maze(tmp_path, request.param)


def test_a_path_resolves_as_the_system_resolves_it(maze):
    bounds = Bounds(maze.work, maze.work, [], network=False)
    for given, real in maze.paths():
        try:
            assert bounds.resolve(given) == real
        except OSError as error:
            assert (error.errno, os.path.exists(maze.work / given)) == (errno.ELOOP, False)


def test_only_what_is_not_hidden_is_read(maze):
    files, outcomes = Files(maze.bounds), set()
    for given, real in maze.paths():
        try:
            with files.open(given) as file:
                read = Path(file.read().decode().split('"')[3])
        except OSError as error:
            outcomes.add(type(error))
            continue
        outcomes.add("read")
        assert not maze.is_hidden(read)
        # A link in a hidden folder is not followed, as in the sandbox, where it is not there.
        assert read == real or ".." in given
    assert {"read", OutOfBounds} <= outcomes


def test_only_what_may_be_changed_is_changed(maze):
    files, before = Files(maze.bounds), maze.contents()
    for given, _ in maze.paths():
        with suppress(OSError), files.changing(given, create=True):
            files.replace(given, b"changed")
    after = maze.contents()
    changed = {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}
    assert maze.work / "f" in changed
    assert [path for path in changed if not maze.is_writable(path) or isinstance(before.get(path), str)] == []


def test_a_link_that_is_swapped_in_after_the_check_is_not_followed(maze, monkeypatch):
    monkeypatch.setattr(maze.bounds, "resolve", lambda given: maze.work / given)
    (maze.work / "folder").symlink_to(maze.hidden[0])
    (maze.work / "file").symlink_to(maze.hidden[0] / "f")
    files = Files(maze.bounds)
    for attempt in (lambda: files.open("folder/f"), lambda: files.open("file"), lambda: files.replace("folder/f", b"")):
        with pytest.raises(OSError, match=r"Not a directory|Too many levels"):
            attempt()


def test_a_script_path_is_loaded_exactly_when_it_leads_into_the_workspace(maze):
    for given, real in maze.paths():
        try:
            loaded = Path(resolve_child(Reference(file=given), maze.work).meta.name)
        except Refused:
            loaded = None
        assert loaded == (real if os.path.isfile(maze.work / given) and real.is_relative_to(maze.work) else None), given
