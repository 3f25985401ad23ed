"""A private tree: a clone that borrows the checkout's objects and shares none of its refs, hooks or index."""

import os
import re
import shutil
import stat
from dataclasses import dataclass
from pathlib import Path

from perdure.run.calls import Branch
from perdure.workspace.git import Repository, control_paths, run_git

_ENVIRONMENTS = (".venv", "venv", "node_modules")
_WITHOUT_USER_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
_DEFAULT_AUTHOR = {"user.name": "perdure", "user.email": "perdure@localhost"}
_WORK_BRANCH = "perdure-work"


def branch_name(*parts: str) -> str:
    return "perdure/" + re.sub(r"[^A-Za-z0-9_-]+", "-", "-".join(parts)).strip("-")


@dataclass(frozen=True)
class Saved:
    branches: tuple[Branch, ...]
    head: str
    is_whole: bool
    """False if the tree holds repositories of its own, which a commit cannot carry."""


@dataclass(frozen=True)
class Tree:
    origin: Repository
    folder: Path
    """Holds the files, and beside them the engine's notes, which the agent cannot reach."""

    @property
    def path(self) -> Path:
        return self.folder / "files"

    @property
    def exists(self) -> bool:
        return self._refs_at_start.exists()

    @property
    def _refs_at_start(self) -> Path:
        return self.folder / "refs"

    def create(self, commit: str) -> None:
        self.remove()
        self.path.mkdir(parents=True)
        hash_kind = self.origin.setting("extensions.objectformat") or "sha1"
        run_git(
            "init", "--quiet", "--template=", f"--object-format={hash_kind}", cwd=self.path, env=_WITHOUT_USER_CONFIG
        )
        git_dir = self.path / ".git"
        for folder in ("hooks", "info"):
            (git_dir / folder).mkdir(exist_ok=True)
        (git_dir / "objects/info/alternates").write_bytes(bytes(self.origin.common_dir / "objects") + b"\n")
        for name in ("shallow", "info/exclude"):
            if (self.origin.common_dir / name).exists():
                shutil.copyfile(self.origin.common_dir / name, git_dir / name)
        for key, value in self._inherited_settings().items():
            self._git("config", key, value)
        # Copies, so that `main` and `origin/main` mean here what they do in the checkout.
        refs = self.origin.git(
            "for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/remotes", "refs/tags"
        )
        (git_dir / "packed-refs").write_bytes(os.fsencode(refs + "\n" if refs else ""))
        self._git("checkout", "--quiet", "-B", _WORK_BRANCH, commit)
        self._refs_at_start.write_bytes(os.fsencode(refs))

    def trusted_paths(self) -> list[Path]:
        return control_paths(self.path / ".git")

    def alternates_naming(self, objects: Path) -> Path:
        (file := self.folder / "alternates").write_text(f"{objects}\n")
        return file

    def borrowed_folders(self) -> list[str]:
        """The checkout's installed dependencies, which git ignores and a build needs."""
        present = [name for name in _ENVIRONMENTS if (self.origin.root / name).is_dir()]
        present = [name for name in present if not (self.origin.root / name).is_symlink()]  # it could lead anywhere
        wanted = "".join(f"{name}/\0" for name in present if not (self.path / name).is_symlink())
        ignored = self._git("check-ignore", "--stdin", "-z", stdin=wanted, ok=(0, 1)) if wanted else ""
        folders = [name.rstrip("/") for name in ignored.split("\0") if name]
        for name in folders:
            (self.path / name).mkdir(exist_ok=True)
        return folders

    def save(self, base: str, name: str, message: str, earlier_head: str | None) -> Saved:
        """Commits what is left uncommitted, and brings that and the agent's own branches into the checkout."""
        git_dir = self.path / ".git"
        for leftover in ("commondir", "index.lock"):
            (git_dir / leftover).unlink(missing_ok=True)
        # `git add` would run git inside any repository that the agent had nested here.
        changed = self._git("ls-files", "-z", "--modified", "--others", "--deleted", "--exclude-standard").split("\0")
        files = [path for path in dict.fromkeys(changed) if path and not path.endswith("/")]
        self._git(
            "update-index",
            "--add",
            "--remove",
            "--replace",
            "-z",
            "--stdin",
            stdin="".join(f"{path}\0" for path in files),
        )
        head = self._git("rev-parse", "--verify", "--quiet", "HEAD", ok=(0, 1)) or base
        if (content := self._git("write-tree")) != self._git("rev-parse", f"{head}^{{tree}}"):
            head = self._git("commit-tree", content, "-p", head, stdin=message)

        known = {line.partition(" ")[0] for line in os.fsdecode(self._refs_at_start.read_bytes()).splitlines()} | {base}
        branches = [Branch(name, head)] if head not in known or head == earlier_head != base else []
        for line in self._git(
            "for-each-ref", "--format=%(objectname) %(refname:lstrip=2)", "--no-merged", head, "refs/heads"
        ).splitlines():
            commit, _, own_name = line.partition(" ")
            if commit not in known:
                branches.append(Branch(branch_name(name.removeprefix("perdure/"), own_name), commit))
        self._publish(branches)
        return Saved(tuple(branches), head, is_whole=not any(path.endswith("/") for path in changed))

    def remove(self) -> None:
        self._refs_at_start.unlink(missing_ok=True)
        for folder, inner, _ in os.walk(self.folder):  # some build tools leave folders that cannot be written
            for path in (Path(folder, name) for name in inner):
                if not path.is_symlink() and not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                    path.chmod(stat.S_IRWXU)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _publish(self, branches: list[Branch]) -> None:
        if branches:
            refspecs = [f"+{branch.commit}:refs/heads/{branch.name}" for branch in branches]
            quiet = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
            self.origin.git(
                "-c",
                "protocol.version=2",
                "-c",
                "protocol.file.allow=always",
                "fetch",
                *quiet,
                str(self.path),
                *refspecs,
            )

    def _inherited_settings(self) -> dict[str, str]:
        pattern = re.compile(r"user\.(name|email)|core\.(excludesfile|autocrlf)|remote\..+\.(url|fetch)")
        return _DEFAULT_AUTHOR | {key: value for _, key, value in self.origin.configuration if pattern.fullmatch(key)}

    def _git(self, *arguments: str, stdin: str = "", ok: tuple[int, ...] = (0,)) -> str:
        places = {"GIT_DIR": str(self.path / ".git"), "GIT_WORK_TREE": str(self.path)}
        return run_git(*arguments, cwd=self.path, env=_WITHOUT_USER_CONFIG | places, stdin=stdin, ok=ok)
