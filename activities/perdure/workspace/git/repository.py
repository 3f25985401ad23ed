"""The engine's own git commands. None runs a hook or a monitor, or a filter outside the sandbox."""

import os
import re
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from perdure.script.find import project_folders

INERT = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "commit.gpgSign": "false",
    # Other merges, and the user's own `git gc`, hold these locks for a moment.
    **dict.fromkeys(("core.filesRefLockTimeout", "core.packedRefsTimeout", "reftable.lockTimeout"), "10000"),
}
WITHOUT_USER_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
REFS_AS_FILES = {"GIT_DEFAULT_REF_FORMAT": "files"}
GITLINK = "160000"
_GIT_SECONDS, _STALE_LOCK_SECONDS = 1800, 10
_FILTERS_COMMAND = re.compile(r"^error: .*(external filter|subprocess) '.*\n", re.M)  # it may hold a password
_DEFAULT_AUTHOR = {"user.name": "perdure", "user.email": "perdure@localhost"}


class GitError(Exception):
    pass


def run_git(
    *arguments: str,
    cwd: Path,
    env: Mapping[str, str] | None = None,
    settings: Mapping[str, str] = INERT,
    stdin: str = "",
    ok: tuple[int, ...] = (0,),
    may_prompt: bool = False,
    exact: bool = False,
) -> str:
    """Runs git and returns its output, without the last line break unless it must be `exact`.

    With `may_prompt`, git has no terminal, so a prompt fails and cannot hang.
    """
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("GIT_", "ANTHROPIC_"))}
    configured = {"GIT_CONFIG_COUNT": str(len(settings)), "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}
    for index, (key, value) in enumerate(settings.items()):
        configured |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=cwd,
            env=inherited | configured | dict(env or {}),
            input=os.fsencode(stdin),
            capture_output=True,
            timeout=_GIT_SECONDS,
            start_new_session=may_prompt,
        )
    except subprocess.TimeoutExpired:
        raise GitError(f"git {arguments[0]} in {cwd} did not end within {_GIT_SECONDS} s.") from None
    except OSError as error:
        raise GitError(f"git could not be run in {cwd}: {error.strerror}") from None
    if done.returncode not in ok:
        said = _FILTERS_COMMAND.sub("", done.stderr.decode(errors="replace"))
        raise GitError(f"git {arguments[0]} failed: {said.strip()[-1000:]}")
    return os.fsdecode(done.stdout).removesuffix("" if exact else "\n")


def is_plain(path: Path) -> bool:
    """Whether a path passes through no link."""
    return os.path.realpath(path) == str(path)


@dataclass(frozen=True)
class Git:
    """Runs git on a folder's files, with a git folder of perdure's making and none of the user's configuration."""

    origin: "Repository"
    git_dir: Path
    files: Path
    index: Path | None = None
    """The engine's own index. With one, git keeps its objects in `origin`."""
    settings: Mapping[str, str] = field(default_factory=dict)

    def __call__(self, *arguments: str, stdin: str = "", ok: tuple[int, ...] = (0,), exact: bool = False) -> str:
        places = {"GIT_DIR": self.git_dir, "GIT_WORK_TREE": self.files}
        if self.index:
            Path(f"{self.index}.lock").unlink(missing_ok=True)  # one caller at a time, so only a crash leaves it
            places |= {"GIT_INDEX_FILE": self.index, "GIT_OBJECT_DIRECTORY": self.origin.common_dir / "objects"}
        env = {name: str(path) for name, path in places.items()} | WITHOUT_USER_CONFIG
        env |= {"PATH": self.origin.search_path, "GIT_ALLOW_PROTOCOL": "none"}
        settings = {**INERT, **self.settings}
        return run_git(*arguments, cwd=self.files, env=env, settings=settings, stdin=stdin, ok=ok, exact=exact)

    def with_index(self, index: Path) -> "Git":
        return replace(self, index=index)


def _is_inside(path: Path, folders: Sequence[Path]) -> bool:
    spellings = Path(os.path.normpath(path)), Path(os.path.realpath(path))
    return any(each.is_relative_to(folder) for each in spellings for folder in folders)


def _search_path(writable: Sequence[Path]) -> str:
    """Returns the PATH without the folders in which an agent could plant a `git` or a `gpg`."""
    return without_folders(os.get_exec_path(), writable)


def without_folders(search_path: Sequence[str], writable: Sequence[Path]) -> str:
    folders = [each for each in search_path if os.path.isabs(each) and not _is_inside(Path(each), writable)]
    return os.pathsep.join(folders) or os.defpath


def _points_back(git_dir: Path, marker: Path, writable: Sequence[Path]) -> bool:
    """Whether a git folder points back to this `.git` file.

    Agents may write to their repository's git folder, so a planted `.git` file must not give them access to another.
    """
    if (back := git_dir / "gitdir").is_file():  # a linked worktree
        return (git_dir / os.fsdecode(back.read_bytes()).strip()).resolve() == marker and not git_dir.is_relative_to(
            marker.parent
        )
    env = {"PATH": _search_path((marker.parent, git_dir, *writable))}
    named = run_git("config", "--file", str(git_dir / "config"), "core.worktree", cwd=Path("/"), env=env, ok=(0, 1))
    return bool(named) and (git_dir / named).resolve() == marker.parent and not (git_dir / "commondir").exists()


@dataclass(frozen=True)
class Repository:
    """The user's checkout."""

    root: Path
    git_dir: Path
    common_dir: Path
    writable: tuple[Path, ...] = ()
    """The other folders that agents can write to."""
    signs: bool = False

    @staticmethod
    def around(folder: Path, writable: tuple[Path, ...] = ()) -> "Repository | None":
        """Finds the repository that holds a folder. It avoids git, which would follow a planted `commondir` file."""
        root = project_folders(folder)[-1]
        marker = root / ".git"
        if marker.is_dir():
            is_own = (marker / "HEAD").exists() and marker.resolve().is_relative_to(root)
            return Repository(root, marker.resolve(), marker.resolve(), writable) if is_own else None
        if not marker.is_file():
            return None
        git_dir = (root / os.fsdecode(marker.read_bytes()).removeprefix("gitdir:").strip()).resolve()
        if not _points_back(git_dir, marker, writable):
            return None
        pointer = git_dir / "commondir"
        common = (git_dir / os.fsdecode(pointer.read_bytes()).strip()).resolve() if pointer.exists() else git_dir
        is_whole = (common / "objects").is_dir() and (git_dir / "HEAD").exists()
        return Repository(root, git_dir, common, writable) if is_whole else None

    def git(
        self,
        *arguments: str,
        settings: Mapping[str, str] = INERT,
        stdin: str = "",
        ok: tuple[int, ...] = (0,),
        may_prompt: bool = False,
        env: Mapping[str, str] | None = None,
    ) -> str:
        places = {"GIT_DIR": self.git_dir, "GIT_COMMON_DIR": self.common_dir, "GIT_WORK_TREE": self.root}
        env = {**(env or {}), **{name: str(path) for name, path in places.items()}, "PATH": self.search_path}
        return run_git(*arguments, cwd=self.root, env=env, settings=settings, stdin=stdin, ok=ok, may_prompt=may_prompt)

    def is_writable_by_agents(self, path: Path) -> bool:
        return _is_inside(path, self._agents_folders)

    @cached_property
    def search_path(self) -> str:
        return _search_path(self._agents_folders)

    @property
    def _agents_folders(self) -> tuple[Path, ...]:
        return self.root, self.common_dir, *self.writable

    def commit_of(self, revision: str) -> str | None:
        return self.git("rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}", ok=(0, 1)) or None

    def unlock(self, ref: str) -> None:
        """Removes a stale lock from one of perdure's refs. git locks briefly, so only a crash leaves one behind."""
        lock, deadline = self.common_dir / f"{ref}.lock", time.time() + _STALE_LOCK_SECONDS
        with suppress(FileNotFoundError, NotADirectoryError):
            while time.time() < min(lock.stat().st_mtime + _STALE_LOCK_SECONDS, deadline):
                time.sleep(0.05)
            lock.unlink()

    def set_ref(self, ref: str, commit: str, *only_if_at: str) -> None:
        self.unlock(ref)
        self.git("update-ref", ref, commit, *only_if_at)

    def delete_ref(self, ref: str) -> None:
        if self.commit_of(ref):
            self.unlock(ref)
            self.git("update-ref", "-d", ref)

    def has_uncommitted_changes(self) -> bool:
        return bool(self.git("status", "--porcelain", "--ignore-submodules=all", settings=self.without_filters))

    @property
    def without_filters(self) -> dict[str, str]:
        """The settings with which git can read the checkout's files and run no program."""
        filters = {key.rpartition(".")[0] for _, key, _ in self.configuration if key.startswith("filter.")}
        return INERT | {
            f"{name}.{part}": value
            for name in filters
            for part, value in (("clean", ""), ("process", ""), ("required", "false"))
        }

    def init_like(self, folder: Path) -> None:
        """Makes `folder` an empty git folder that can borrow this one's objects."""
        hash_kind = self.setting("extensions.objectformat") or "sha1"
        env = WITHOUT_USER_CONFIG | REFS_AS_FILES | {"PATH": self.search_path}
        run_git("init", "--quiet", "--bare", "--template=", f"--object-format={hash_kind}", cwd=folder, env=env)

    @property
    def is_partial(self) -> bool:
        return any(key.endswith(".promisor") or key == "extensions.partialclone" for _, key, _ in self.configuration)

    @property
    def is_sparse(self) -> bool:
        return self.setting("core.sparsecheckout") not in (None, "false")

    def fetch_missing(self, commit: str) -> None:
        """Fetches the files of a commit that a partial clone lacks, as the user's own git would on reading them."""
        if self.is_partial:
            empty = self.git("hash-object", "-t", "tree", "--stdin")
            self.git("diff-tree", "-r", "--shortstat", empty, commit, may_prompt=True)  # a diff fetches in one batch

    @property
    def author(self) -> dict[str, str]:
        return {key: self.setting(key) or default for key, default in _DEFAULT_AUTHOR.items()}

    def commit(
        self,
        content: str,
        parents: Sequence[str],
        message: str,
        *,
        is_internal: bool = False,
        author: Sequence[str] = (),
        made_at: int | None = None,
    ) -> str:
        """Makes a commit, and signs it if the run asks for that and the user will ever see it.

        `author` is a name, an address and a date, for a copy of someone's commit.
        """
        signs = self.signs and not is_internal
        options = [*(["-S"] if signs else []), *(part for parent in parents for part in ("-p", parent))]
        env = {f"GIT_AUTHOR_{name}": value for name, value in zip(("NAME", "EMAIL", "DATE"), author, strict=False)}
        env |= {} if made_at is None else {"GIT_COMMITTER_DATE": f"@{made_at} +0000"}
        settings = INERT | self.author
        return self.git("commit-tree", content, *options, stdin=message, settings=settings, may_prompt=signs, env=env)

    def is_ancestor(self, commit: str, of: str) -> bool:
        return not self.git("rev-list", "--max-count=1", commit, f"^{of}", "--")

    def submodules(self) -> list[str]:
        entries = self.git("ls-files", "--stage", "-z").split("\0")
        return [entry.partition("\t")[2] for entry in entries if entry.startswith(GITLINK)]

    @cached_property
    def initialised(self) -> dict[str, "Repository"]:
        """Returns the repository of each submodule that is checked out, by its path."""
        found = {}
        names = self.submodules() if (self.root / ".gitmodules").exists() else []
        for name in (name for name in names if (self.root / name / ".git").exists()):
            inner = Repository.around(self.root / name, self._agents_folders)
            if inner and inner.root == self.root / name and is_plain(inner.root):
                found[name] = inner
        return found

    def with_submodules(self) -> Iterator["Repository"]:
        yield self
        for inner in self.initialised.values():
            yield from inner.with_submodules()

    def setting(self, key: str) -> str | None:
        return next((value for _, name, value in reversed(self.configuration) if name == key), None)

    @cached_property
    def configuration(self) -> list[tuple[Path, str, str]]:
        """Returns the file, key and value of each git setting."""
        fields = self.git("config", "--list", "--show-origin", "-z", settings={}).split("\0")[:-1]
        pairs = zip(fields[::2], (field.partition("\n") for field in fields[1::2]), strict=True)
        return [(self.root / origin.removeprefix("file:"), key, value) for origin, (key, _, value) in pairs]
