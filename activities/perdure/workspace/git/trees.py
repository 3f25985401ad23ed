"""A worktree: a private clone that borrows the checkout's objects and shares none of its refs, hooks or index."""

import json
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import msgspec

from perdure.common.values import digest
from perdure.workspace.git import lfs
from perdure.workspace.git.controls import control_paths
from perdure.workspace.git.filters import Filters, configured_filters, filter_settings
from perdure.workspace.git.repository import Git, GitError, Repository, is_plain
from perdure.workspace.git.snapshots import FilterGuard

T = TypeVar("T")
_WORK_REF = "refs/heads/perdure-work"


@dataclass(frozen=True)
class Notes:
    """The engine's own record of a worktree."""

    base: str
    """The commit that the worktree's changes are measured from."""
    key: str | None = None
    conflicts: tuple[str, ...] = ()
    """The files in which the last merge left markers."""
    is_published: bool = False
    """Whether its call has ended, and it stays only for the changes that no branch could hold."""


@dataclass(frozen=True)
class State:
    """How a worktree's files were checked out. A worktree that version 0.1 made has the defaults."""

    form: str = ""
    """A digest of the settings that decide the files' form."""
    filters: Filters = field(default_factory=dict)
    filter_files: tuple[str, ...] = ()
    """The filters' keys and scripts, by their names in the git folder."""
    submodules: dict[str, str] = field(default_factory=dict)
    """The commit of each submodule that is filled, by its path."""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Tree:
    """A worktree, or a submodule in one."""

    origin: Repository
    folder: Path
    """The folder that holds the files and, out of an agent's reach, the engine's own index and notes."""
    launch: Callable[["Tree", Filters], AbstractContextManager[Sequence[str]]]
    """Yields the start of a command line that runs a worktree's filter in the sandbox, as `sh -c` would outside it."""
    filter_digests: Mapping[str, Sequence[str]] | None = None
    run_base: str | None = None
    """The run's base commit. Changes since then are checked out even outside a sparse checkout."""
    parent: "Tree | None" = None
    name: str = ""
    """A submodule's path in its parent."""
    protected: tuple[str, ...] = ()
    """The files whose changes may not reach a branch."""

    @property
    def path(self) -> Path:
        return self.parent.path / self.name if self.parent else self.folder / "files"

    @property
    def git_dir(self) -> Path:
        """Returns the git folder that agents use."""
        return self.parent.git_dir / "modules" / self.name if self.parent else self.path / ".git"

    @property
    def top(self) -> "Tree":
        return self.parent.top if self.parent else self

    @property
    def exists(self) -> bool:
        """Whether the worktree was completely created."""
        return (self.folder / "notes").exists()

    @property
    def notes(self) -> Notes:
        fields = json.loads((self.folder / "notes").read_text())
        return Notes(fields["base"], fields["key"], tuple(fields["conflicts"]), fields.get("is_published", False))

    def write_notes(self, notes: Notes) -> None:
        (draft := self.folder / "notes.new").write_text(json.dumps(asdict(notes)))
        draft.replace(self.folder / "notes")

    def forget(self) -> None:
        (self.folder / "notes").unlink(missing_ok=True)

    @property
    def state(self) -> State:
        file = self.folder / "state"
        return msgspec.convert(json.loads(file.read_text()), State) if file.exists() else State()

    @property
    def refs_at_start(self) -> dict[str, str]:
        rows = (line.partition(" ") for line in os.fsdecode((self.folder / "refs").read_bytes()).split("\n") if line)
        return {ref: target for target, _, ref in rows}

    def with_submodules(self) -> Iterator["Tree"]:
        yield self
        for name in self.state.submodules:
            if inner := self.submodule(name):
                yield from inner.with_submodules()

    def save_lfs_objects(self) -> None:
        lfs.copy_new_objects(self.git_dir, self.origin)

    @contextmanager
    def converting(self, filters: Filters | None = None) -> Iterator[Git]:
        """Yields the engine's git with the worktree's filters, which run in the sandbox."""
        if not (filters := self.state.filters if filters is None else filters):
            yield self.own_git
            return
        try:
            with self.launch(self, filters) as launch:
                yield replace(self.own_git, settings=filter_settings(filters, launch=launch))
        finally:
            self.top.disarm()  # a filter may be an agent's code

    def disarm(self) -> None:
        """Removes links and special files from `.git`.

        Call it before `agents_git`, which runs outside the sandbox and would write through a link or hang on a pipe.
        """
        for folder, inner, names in os.walk(self.git_dir):
            for path in (Path(folder, name) for name in (*inner, *names)):
                if not (stat.S_ISREG(mode := path.lstat().st_mode) or stat.S_ISDIR(mode)):
                    path.unlink()

    def remove(self) -> None:
        self.forget()
        remove_folder(self.folder)

    def trusted_paths(self) -> list[Path]:
        """Returns the paths in the git folder that agents may not change. Some may not exist."""
        names = ("info/attributes", "info/sparse-checkout", *self.state.filter_files)
        return [*control_paths(self.git_dir), *(self.git_dir / name for name in names)]

    def alternates_naming(self, objects: Path) -> Path:
        file = self.folder / f"alternates-{len(objects.parts)}"
        if not file.exists() or file.read_text() != f"{objects}\n":  # a running command may have it mounted
            file.write_text(f"{objects}\n")
        return file

    @property
    def agents_git(self) -> Git:
        """Returns git in the git folder that agents use. Run nothing in it that converts a file."""
        (self.git_dir / "commondir").unlink(missing_ok=True)
        return Git(self.origin, self.git_dir, self.path)

    def start_branch(self) -> None:
        """Puts a new worktree on a branch before any agent uses it. Scripts expect agents to commit on a branch."""
        self.agents_git("update-ref", _WORK_REF, "HEAD")
        self.agents_git("symbolic-ref", "HEAD", _WORK_REF)

    @property
    def own_git(self) -> Git:
        return Git(self.origin, self.folder / "git", self.path, self.folder / "index")

    @property
    def guard(self) -> FilterGuard:
        working = self.state.filters
        return FilterGuard({*(self.filter_digests or ()), *configured_filters(self.origin), *working}, working)

    def write_state(self, state: State) -> None:
        (draft := self.folder / "state.new").write_text(json.dumps(asdict(state)))
        draft.replace(self.folder / "state")

    def convert(self, action: Callable[[Git], T], filters: Filters | None = None) -> T:
        """Runs a repeatable action. Many users have a filter that no file needs, so it is first tried without one."""
        filters = self.state.filters if filters is None else filters
        if filters and (self.folder / "index").exists():
            failing = {name: {"clean": "exit 1", "smudge": "exit 1"} for name in filters}
            with suppress(GitError):
                return action(replace(self.own_git, settings=filter_settings(failing)))
        with self.converting(filters) as git:
            return action(git)

    def submodule(self, name: str) -> "Tree | None":
        if (origin := self.origin.initialised.get(name)) is None:
            return None
        folder = self.folder / "modules" / digest(name)
        return replace(self, origin=origin, folder=folder, run_base=None, parent=self, name=name, protected=())

    @property
    def has_files(self) -> bool:
        return is_plain(self.path) and self.path.is_dir() and any(self.path.iterdir())


def remove_folder(path: Path) -> None:
    if path.is_symlink() or path.is_file():
        return path.unlink()
    for folder, inner, _ in os.walk(path):  # some build tools leave folders that cannot be written
        for each in (Path(folder, name) for name in inner):
            if not each.is_symlink() and not os.access(each, os.R_OK | os.W_OK | os.X_OK):
                with suppress(FileNotFoundError):  # a discarded layer is being removed in the background
                    each.chmod(stat.S_IRWXU)
    return shutil.rmtree(path, ignore_errors=True)
