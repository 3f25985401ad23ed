"""Hides files from commands in such a way that git takes them for unchanged.

A tracked file is replaced by one that cannot be opened, with the size and time that the index records. If git doubts it
all the same, it fails to read it, so it never records the file as emptied or deleted. An untracked file is ignored.
"""

import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from perdure.common.values import digest
from perdure.workspace.git.git_dirs import users_file
from perdure.workspace.git.repository import GITLINK, Repository
from perdure.workspace.git.trees import Tree, remove_folder
from perdure.workspace.sandbox.bounds import CAN_REMAP, Rule
from perdure.workspace.sandbox.covered_paths import Covered

_ENTRY = re.compile(r"^(\S) (\d+) (\w+) \d\t([^\0]*)\0.*\n  mtime: (\d+):(\d+)\n.*\n.*\n  size: (\d+)", re.M)
_LINK, _PROGRAM = "120000", "100755"
_SECOND = 10**9
# A stand-in cannot have the inode or the ctime of its file.
_BY_SIZE_AND_TIME = {"core.checkStat": "minimal", "core.trustctime": "false"}


@dataclass(frozen=True)
class _Entry:
    name: str
    mode: str
    blob: str
    time: int
    size: int


@dataclass(frozen=True)
class Index:
    """The index of a repository that has hidden paths."""

    root: Path
    """As the agent sees it."""
    file: Path
    owner: Repository | Tree = field(compare=False)

    @property
    def stamp(self) -> tuple[int, int]:
        with suppress(OSError):
            return (found := self.file.lstat()).st_mtime_ns, found.st_ino
        return 0, 0

    def git(self, *arguments: str) -> str:
        return self.owner.agents_git(*arguments) if isinstance(self.owner, Tree) else self.owner.git(*arguments)


class StandIns:
    """The rules and git settings that hide some paths. Its files go in `folder`. Raises GitError."""

    def __init__(self, hidden: Sequence[Covered], tree: Tree | None, origin: Repository | None, folder: Path) -> None:
        self._folder = folder
        self.rules = {each.path: Rule(each.path, "hidden", each.on_host, is_pinned=each.is_pinned) for each in hidden}
        self.stamps: dict[Index, tuple[int, int]] = {}
        self.doubtful: list[Index] = []
        """The indexes that must be refreshed, since git would check the content of a hidden file."""
        self._lines: dict[str, list[str]] = {"core.excludesfile": [], "core.attributesfile": []}
        if tree and hidden:
            tree.disarm()
        for index, paths in _by_index(hidden, tree).items():
            self.stamps[index] = index.stamp
            self._replace(index, paths)
        self.settings = _BY_SIZE_AND_TIME.copy() if self._lines["core.attributesfile"] else {}
        self.own_rules: list[Rule] = []
        """The rules that show git the files that those settings name."""
        for key, lines in self._lines.items():
            if lines:
                text = (users_file(origin, key) if origin else b"") + os.fsencode("\n".join(["", *lines, ""]))
                self.settings[key] = str(file := self._once(text.hex(), partial(Path.write_bytes, data=text)))
                self.own_rules.append(Rule(file, "read"))

    @property
    def is_current(self) -> bool:
        return all(index.stamp == stamp for index, stamp in self.stamps.items())

    def settled_copy(self, index: Index) -> Path:
        """Returns a copy of an index that is dated later than its files, for an agent that cannot refresh it."""

        def make(path: Path) -> None:
            shutil.copyfile(index.file, path, follow_symlinks=False)
            os.utime(path, ns=(index.stamp[0] + 2 * _SECOND,) * 2, follow_symlinks=False)

        return self._once([os.fsencode(index.file).hex(), index.stamp], make)

    def _replace(self, index: Index, paths: Sequence[Covered]) -> None:
        names = {str(each.path.relative_to(index.root)): each for each in paths}
        listed = index.git("--literal-pathspecs", "ls-files", "-zt", "--stage", "--debug", "--", *names)
        tracked: dict[str, list[_Entry]] = {name: [] for name in names}
        for tag, mode, blob, name, seconds, rest, size in _ENTRY.findall(listed):
            if tag == "S":  # git skips it, and would stop doing so if a file appeared there
                continue
            entry = _Entry(name, mode, blob, int(seconds) * _SECOND + int(rest), int(size))
            tracked[next(each for each in _with_parents(name) if each in names)].append(entry)
        written = index.stamp[0] // _SECOND
        for name, entries in tracked.items():
            each = names[name]
            if not entries:
                self._lines["core.excludesfile"].append("/" + re.sub(r"([*?\[\\ ])", r"\\\1", name).replace("\n", "?"))
                continue
            # With any conversion, a diff reads a clean file's blob instead of the file. This one changes the least.
            glob = "/" + re.sub(r'[\s*\[\\"]', "?", name)
            self._lines["core.attributesfile"] += [f"{glob} ident", f"{glob}/** ident"]
            if index not in self.doubtful and any(_is_doubtful(entry, written, each, name) for entry in entries):
                self.doubtful.append(index)
            if CAN_REMAP:
                made = self._once(ascii(entries), partial(_make, entries, index))
                if (stand_in := made / name).is_dir() == each.on_host.is_dir() and not stand_in.is_symlink():
                    self.rules[each.path] = Rule(each.path, "read", stand_in, is_pinned=each.is_pinned)

    def _once(self, key: object, make: Callable[[Path], object]) -> Path:
        """Makes a file or folder that never changes afterwards, since a running command may have it mounted."""
        if not (path := self._folder / digest(key)).exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            make(draft := self._folder / secrets.token_hex(8))
            with suppress(OSError):  # another call has made the same
                draft.rename(path)
            remove_folder(draft)
        return path


def _with_parents(name: str) -> Iterator[str]:
    while name:
        yield name
        name = name.rpartition("/")[0]


def _is_doubtful(entry: _Entry, written: int, hidden: Covered, name: str) -> bool:
    """git distrusts an entry that is as new as its index, and one whose size it has set to 0."""
    with suppress(OSError):
        file = f"{hidden.on_host}{entry.name[len(name) :]}"
        is_blank = not entry.size and (os.lstat(file).st_size or not entry.time)
        return entry.mode != GITLINK and bool(is_blank or entry.time // _SECOND >= written)
    return False


def _by_index(hidden: Sequence[Covered], tree: Tree | None) -> dict[Index, list[Covered]]:
    groups: dict[Index, list[Covered]] = {}
    trees = [*tree.with_submodules()][::-1] if tree else []
    for each in hidden:
        folder = each.on_host.parent
        if owner := next((one for one in trees if folder.is_relative_to(one.path)), None):
            root = each.path.parents[len(each.on_host.relative_to(owner.path).parts) - 1]
            groups.setdefault(Index(root, owner.git_dir / "index", owner), []).append(each)
        elif each.path == each.on_host and (repository := Repository.around(folder)):
            groups.setdefault(Index(repository.root, repository.git_dir / "index", repository), []).append(each)
    return groups


def _make(entries: Sequence[_Entry], index: Index, folder: Path) -> None:
    # Links come last, so that an index of an agent's making cannot have anything written through one.
    for entry in sorted(entries, key=lambda entry: (entry.mode == _LINK, -len(entry.name))):
        if ".." in Path(entry.name).parts or os.path.lexists(path := folder / entry.name):
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        if entry.mode == GITLINK:
            path.mkdir()
        elif entry.mode == _LINK:
            path.symlink_to(index.git("cat-file", "blob", entry.blob))
        else:
            with path.open("xb") as file:
                file.truncate(entry.size)
            path.chmod(0o100 if entry.mode == _PROGRAM else 0)
        os.utime(path, ns=(entry.time, entry.time), follow_symlinks=False)
