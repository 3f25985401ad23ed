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
from perdure.workspace.git.filters import (
    ATTRIBUTE_FILES,
    Filters,
    configured_filters,
    filter_settings,
    filters_of,
    unchanged_filters,
)
from perdure.workspace.git.git_dirs import install_filters, make_agents_git_dir, make_own_git_dir, switch_off_filters
from perdure.workspace.git.repository import GITLINK, Git, GitError, Repository, is_plain
from perdure.workspace.git.snapshots import FilterGuard, Snapshot, entries_of, snapshot_of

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
    parent: "Tree | None" = None
    name: str = ""
    """A submodule's path in its parent."""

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
            if inner := self._submodule(name):
                yield from inner.with_submodules()

    def create(self, base: str, content: str, included: Sequence[str] = ()) -> None:
        """Creates the worktree. Files from an earlier use are kept if they match, which makes pooled folders cheap."""
        self.forget()
        own, earlier = self._own_git, self.state
        for leftover in (self.path / ".git", self.git_dir, own.git_dir, self.folder / "layers"):
            remove_folder(leftover)
        filters = unchanged_filters(self.origin, self.filter_digests)
        form = digest([make_own_git_dir(self.origin, own.git_dir, included), filters])
        self.path.mkdir(exist_ok=True)
        if filters and self.origin.is_partial:  # reading them fetches any that lie outside the sparse checkout
            with suppress(GitError):  # most work needs none of them, and must be possible offline
                self.origin.git("grep", "-c", "filter", content, "--", ATTRIBUTE_FILES, may_prompt=True)
        if form != earlier.form or own("diff-index", "--cached", "--name-only", content, "--", ATTRIBUTE_FILES):
            self._empty()
        refs = make_agents_git_dir(self.origin, own.git_dir, self.git_dir, self.path)
        (self.folder / "refs").write_bytes(os.fsencode(refs))
        filter_files = install_filters(self.origin, self.git_dir, filters)
        self._write_state(State(form, filters, tuple(filter_files)))
        gitlinks = self._gitlinks(content)
        for name in earlier.submodules.keys() - gitlinks.keys():
            self._empty_submodule(name)
        try:
            self._check_out(base, content)
        except GitError:
            if not filters:
                raise
            self._check_out_by_filter(base, content)
        switch_off_filters(self.git_dir, {*self._guard.known} - {*self.state.filters})
        own("clean", "-ffdxq")
        self._fill_submodules(gitlinks, is_new=True)
        remove_folder(self.folder / "layers")  # last, since the filters use it too
        for name in included:
            if (target := self.path / name).parent.resolve() == target.parent and not os.path.lexists(target):
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(self.origin.root / name, target, follow_symlinks=False)

    def move_to(self, base: str, content: str) -> None:
        """Replaces the files of the last snapshot with those of `content`, as changes staged on top of `base`."""
        with suppress(FileNotFoundError):
            (self.folder / "snapshot").replace(self.folder / "index")
        gitlinks = self._gitlinks(content)
        for name in self.state.submodules.keys() - gitlinks.keys():
            self._empty_submodule(name)
        self._check_out(base, content)
        self._fill_submodules(gitlinks, is_new=False)

    def snapshot(self) -> Snapshot:
        """Stores the files in the checkout's objects."""
        if self.parent is None:
            self.disarm()
        index = self.git_dir / "index"
        has_staged = index.is_file() and index.read_bytes() != (self.folder / "index").read_bytes()
        staged = entries_of(self.agents_git) if has_staged else None
        moved: dict[str, str | None] = {}
        left_out = {}
        for name, commit in self.state.submodules.items():
            if (inner := self._submodule(name)) and inner._has_files:
                head = inner.agents_git("rev-parse", "--verify", "--quiet", "HEAD", ok=(0, 1)) or commit
                moved[name] = head if head != commit else None
                entry = (staged or {}).get(name, "")
                linked = entry.split()[2] if entry.startswith(GITLINK, 2) else commit
                if changes := inner._changes_since(commit, head, linked):
                    left_out[name] = f"is a submodule with {changes}"
                    moved[name] = commit
        taken = self._convert(lambda git: snapshot_of(git, self.folder / "snapshot", self._guard, staged, moved))
        self.save_lfs_objects()
        return Snapshot(taken.content, {**taken.left_out, **left_out})

    def unfiltered_in(self, revisions: Sequence[str]) -> dict[str, str]:
        """Returns the paths that agents' commits changed without the user's filter, each with the reason."""
        if not (guard := self._guard).known:
            return {}
        commits = self.agents_git("rev-list", "--stdin", stdin="\n".join([*revisions, ""]), exact=True)
        changes = (
            "diff-tree",
            "--stdin",
            "-r",
            "-c",
            "-z",
            "--root",
            "--no-commit-id",
            "--name-only",
            "--diff-filter=d",
        )
        paths = set(self.agents_git(*changes, stdin=commits).split("\0"))
        return guard.refusals(self._own_git, self._own_git.with_index(self.folder / "snapshot"), paths - {""})

    def save_lfs_objects(self) -> None:
        lfs.copy_new_objects(self.git_dir, self.origin)

    @contextmanager
    def converting(self, filters: Filters | None = None) -> Iterator[Git]:
        """Yields the engine's git with the worktree's filters, which run in the sandbox."""
        if not (filters := self.state.filters if filters is None else filters):
            yield self._own_git
            return
        try:
            with self.launch(self, filters) as launch:
                yield replace(self._own_git, settings=filter_settings(filters, launch=launch))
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
    def _own_git(self) -> Git:
        return Git(self.origin, self.folder / "git", self.path, self.folder / "index")

    @property
    def _guard(self) -> FilterGuard:
        working = self.state.filters
        return FilterGuard({*(self.filter_digests or ()), *configured_filters(self.origin), *working}, working)

    def _write_state(self, state: State) -> None:
        (draft := self.folder / "state.new").write_text(json.dumps(asdict(state)))
        draft.replace(self.folder / "state")

    def _empty(self) -> None:
        for leftover in (self.folder / "index", *self.path.iterdir()):
            if leftover != self.git_dir and (leftover.name != ".git" or leftover.is_dir()):
                remove_folder(leftover)

    def _convert(self, action: Callable[[Git], T], filters: Filters | None = None) -> T:
        """Runs a repeatable action. Many users have a filter that no file needs, so it is first tried without one."""
        filters = self.state.filters if filters is None else filters
        if filters and (self.folder / "index").exists():
            failing = {name: {"clean": "exit 1", "smudge": "exit 1"} for name in filters}
            with suppress(GitError):
                return action(replace(self._own_git, settings=filter_settings(failing)))
        with self.converting(filters) as git:
            return action(git)

    def _check_out(self, base: str, content: str, filters: Filters | None = None) -> None:
        (self.folder / "snapshot").unlink(missing_ok=True)
        # An agent may have left links under these names, so nothing is written through them.
        for name in ("index", "HEAD"):
            (self.git_dir / name).unlink(missing_ok=True)
        (self.git_dir / "HEAD").write_text(f"{base}\n")

        def write_files(git: Git) -> None:
            git("read-tree", "--reset", "-u", content)
            if content != base and self.origin.is_sparse:
                # Agents must see their own changes, even outside the sparse checkout.
                changed = git("diff-tree", "-r", "-z", "--name-only", "--diff-filter=d", base, content)
                git("checkout-index", "-fuz", "--ignore-skip-worktree-bits", "--stdin", stdin=changed)

        self._convert(write_files, filters)
        shutil.copy2(self.folder / "index", self.git_dir / "index")

    def _check_out_by_filter(self, base: str, content: str) -> None:
        """Writes the stored forms, which gives a filter any script that it needs, and then tries each filter alone."""
        self._empty()
        self._check_out(base, content, {})
        state, working, warnings = self.state, {}, []
        present = [path for path, entry in entries_of(self._own_git).items() if not entry.startswith("S")]
        filtered = filters_of(self._own_git, present)
        for name, commands in state.filters.items():
            paths = [path for path in filtered if filtered[path] == name]
            try:
                self._rewrite(paths, {name: commands})
                working[name] = commands
            except GitError as error:
                self._rewrite(paths, {})
                warnings.append(
                    f"The filter {name} does not work in the sandbox, so worktrees hold files such as {paths[0]} in "
                    f"their stored form, and changes to them are refused. {error}"
                )
        self._write_state(replace(state, form="", filters=working, warnings=tuple(warnings)))
        shutil.copy2(self.folder / "index", self.git_dir / "index")

    def _rewrite(self, paths: Sequence[str], filters: Filters) -> None:
        if not paths:
            return
        for path in (self.path / name for name in paths):
            if is_plain(path) and path.is_file():
                path.unlink()
        with self.converting(filters) as git:
            git("checkout-index", "-fuz", "--stdin", stdin="".join(f"{path}\0" for path in paths))

    def _gitlinks(self, content: str) -> dict[str, str]:
        rows = (row.partition("\t") for row in self._own_git("ls-tree", "-rdz", content).split("\0"))
        return {path: entry.split()[2] for entry, _, path in rows if entry.startswith(GITLINK)}

    def _submodule(self, name: str) -> "Tree | None":
        if (origin := self.origin.initialised.get(name)) is None:
            return None
        return replace(self, origin=origin, folder=self.folder / "modules" / digest(name), parent=self, name=name)

    def _fill_submodules(self, gitlinks: Mapping[str, str], *, is_new: bool) -> None:
        state, warnings = self.state, []
        filled: dict[str, str] = {}
        for name, commit in gitlinks.items():
            if not ((self.path / name).is_dir() and is_plain(self.path / name)):
                continue  # it is outside the sparse checkout
            if (inner := self._submodule(name)) and inner.origin.commit_of(commit):
                is_filled = name in state.submodules and inner._has_files and not is_new
                # Only a listed submodule has its rules in the sandbox, where its filters are about to run.
                self._write_state(replace(state, submodules={**state.submodules, **filled, name: commit}))
                (inner.move_to if is_filled else inner.create)(commit, commit)
                filled[name] = commit
                continue
            self._empty_submodule(name)
            (self.path / name).mkdir()
            if inner:
                warnings.append(
                    f"The submodule {name} is empty in worktrees, because your checkout of it lacks the commit "
                    f"{commit[:12]}. Fetch it: git submodule update --recursive"
                )
        self._write_state(replace(state, submodules=filled, warnings=tuple({*state.warnings, *warnings})))

    def _empty_submodule(self, name: str) -> None:
        if is_plain(self.path / name) and (self.path / name).is_dir():
            remove_folder(self.path / name)

    @property
    def _has_files(self) -> bool:
        return is_plain(self.path) and self.path.is_dir() and any(self.path.iterdir())

    def _changes_since(self, commit: str, head: str, staged: str) -> str | None:
        """Describes the work in a submodule that a gitlink to `head` would not hold."""
        known = "".join(f"^{each}\n" for each in {commit, *self.refs_at_start.values()})
        if self.agents_git("rev-list", "--ignore-missing", "--max-count=1", "--all", staged, "--stdin", stdin=known):
            return "new commits"
        taken = self.snapshot()
        changed = self._own_git("diff-tree", "-r", "-z", "--name-only", head, taken.content).split("\0")
        paths = sorted({*changed, *taken.left_out} - {""})
        return f"changes to {', '.join(paths[:3])}{' and more' if paths[3:] else ''}" if paths else None


def remove_folder(path: Path) -> None:
    if path.is_symlink() or path.is_file():
        return path.unlink()
    for folder, inner, _ in os.walk(path):  # some build tools leave folders that cannot be written
        for each in (Path(folder, name) for name in inner):
            if not each.is_symlink() and not os.access(each, os.R_OK | os.W_OK | os.X_OK):
                each.chmod(stat.S_IRWXU)
    return shutil.rmtree(path, ignore_errors=True)
