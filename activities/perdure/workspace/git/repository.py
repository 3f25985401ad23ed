"""The engine's own git commands. None runs a hook, a filter or a monitor, since an agent could have planted one."""

import os
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from perdure.script.find import project_folders

INERT = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "commit.gpgSign": "false",
}
WITHOUT_USER_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
_GIT_SECONDS, _STALE_LOCK_SECONDS = 1800, 10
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
) -> str:
    """Runs git and returns its output. With `may_prompt`, git has no terminal, so a prompt fails and cannot hang."""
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
        raise GitError(f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()[-1000:]}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def _points_back(git_dir: Path, marker: Path) -> bool:
    """Whether a git folder points back to this `.git` file.

    Agents may write to their repository's git folder, so a planted `.git` file must not give them access to another.
    """
    if (back := git_dir / "gitdir").is_file():  # a linked worktree
        return (git_dir / os.fsdecode(back.read_bytes()).strip()).resolve() == marker and not git_dir.is_relative_to(
            marker.parent
        )
    named = run_git("config", "--file", str(git_dir / "config"), "core.worktree", cwd=Path("/"), ok=(0, 1))
    return bool(named) and (git_dir / named).resolve() == marker.parent and not (git_dir / "commondir").exists()


@dataclass(frozen=True)
class Repository:
    """The user's checkout."""

    root: Path
    git_dir: Path
    common_dir: Path

    @staticmethod
    def around(folder: Path) -> "Repository | None":
        """Finds the repository that holds a folder. It avoids git, which would follow a planted `commondir` file."""
        root = project_folders(folder)[-1]
        marker = root / ".git"
        if marker.is_dir():
            is_own = (marker / "HEAD").exists() and marker.resolve().is_relative_to(root)
            return Repository(root, marker.resolve(), marker.resolve()) if is_own else None
        if not marker.is_file():
            return None
        git_dir = (root / os.fsdecode(marker.read_bytes()).removeprefix("gitdir:").strip()).resolve()
        if not _points_back(git_dir, marker):
            return None
        pointer = git_dir / "commondir"
        common = (git_dir / os.fsdecode(pointer.read_bytes()).strip()).resolve() if pointer.exists() else git_dir
        return (
            Repository(root, git_dir, common) if (common / "objects").is_dir() and (git_dir / "HEAD").exists() else None
        )

    def git(
        self, *arguments: str, settings: Mapping[str, str] = INERT, stdin: str = "", ok: tuple[int, ...] = (0,)
    ) -> str:
        places = {"GIT_DIR": self.git_dir, "GIT_COMMON_DIR": self.common_dir, "GIT_WORK_TREE": self.root}
        env = {name: str(path) for name, path in places.items()}
        return run_git(*arguments, cwd=self.root, env=env, settings=settings, stdin=stdin, ok=ok)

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
        filters = {key.rpartition(".")[0] for _, key, _ in self.configuration if key.startswith("filter.")}
        off = {
            f"{name}.{part}": value
            for name in filters
            for part, value in (("clean", ""), ("process", ""), ("required", "false"))
        }
        return bool(self.git("status", "--porcelain", "--ignore-submodules=all", settings=INERT | off))

    def init_like(self, folder: Path, *options: str) -> None:
        """Creates an empty repository in `folder` that can borrow this one's objects."""
        hash_kind = self.setting("extensions.objectformat") or "sha1"
        making = ("init", "--quiet", "--template=", f"--object-format={hash_kind}", *options)
        run_git(*making, cwd=folder, env=WITHOUT_USER_CONFIG)

    @property
    def author(self) -> dict[str, str]:
        return {key: self.setting(key) or default for key, default in _DEFAULT_AUTHOR.items()}

    def commit(self, content: str, parent: str, message: str) -> str:
        return self.git("commit-tree", content, "-p", parent, stdin=message, settings=INERT | self.author)

    def submodules(self) -> list[str]:
        entries = self.git("ls-files", "--stage", "-z").split("\0")
        return [entry.partition("\t")[2] for entry in entries if entry.startswith("160000 ")]

    def setting(self, key: str) -> str | None:
        return next((value for _, name, value in reversed(self.configuration) if name == key), None)

    @cached_property
    def configuration(self) -> list[tuple[Path, str, str]]:
        """Returns the file, key and value of each git setting."""
        fields = self.git("config", "--list", "--show-origin", "-z", settings={}).split("\0")[:-1]
        pairs = zip(fields[::2], (field.partition("\n") for field in fields[1::2]), strict=True)
        return [(self.root / origin.removeprefix("file:"), key, value) for origin, (key, _, value) in pairs]
