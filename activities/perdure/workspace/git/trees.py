"""A worktree: a private clone that borrows the checkout's objects and shares none of its refs, hooks or index."""

import json
import os
import re
import shutil
import stat
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from perdure.workspace.git.controls import control_paths
from perdure.workspace.git.repository import WITHOUT_USER_CONFIG, Repository, run_git
from perdure.workspace.git.snapshots import snapshot_of

_INHERITED = re.compile(r"user\.(name|email)|core\.(excludesfile|autocrlf)|remote\..+\.(url|fetch)")
_WORK_REF = "refs/heads/perdure-work"


@dataclass(frozen=True)
class Notes:
    """The engine's own record of a worktree."""

    base: str
    """The commit that the worktree's changes are measured from."""
    key: str | None = None
    conflicts: tuple[str, ...] = ()
    """The files in which the last merge left markers."""


@dataclass(frozen=True)
class Tree:
    origin: Repository
    folder: Path
    """The folder that holds the files and, out of an agent's reach, the engine's own index and notes."""

    @property
    def path(self) -> Path:
        return self.folder / "files"

    @property
    def exists(self) -> bool:
        """Whether the worktree was completely created."""
        return (self.folder / "notes").exists()

    @property
    def notes(self) -> Notes:
        fields = json.loads((self.folder / "notes").read_text())
        return Notes(fields["base"], fields["key"], tuple(fields["conflicts"]))

    def write_notes(self, notes: Notes) -> None:
        (draft := self.folder / "notes.new").write_text(json.dumps(asdict(notes)))
        draft.replace(self.folder / "notes")

    def forget(self) -> None:
        (self.folder / "notes").unlink(missing_ok=True)

    @property
    def commits_at_start(self) -> set[str]:
        return {line.partition(" ")[0] for line in os.fsdecode((self.folder / "refs").read_bytes()).splitlines()}

    def create(self, base: str, content: str, included: Sequence[str]) -> None:
        """Creates the worktree. Files from an earlier use are kept if they match, which makes pooled folders cheap."""
        self.forget()
        for leftover in (self.path / ".git", self.folder / "layers"):
            remove_folder(leftover)
        self.path.mkdir(parents=True, exist_ok=True)
        self._make_git_dir(included)
        self.move_to(base, content)
        self._own_git("clean", "-ffdxq")
        for name in included:
            if (target := self.path / name).parent.resolve() == target.parent and not os.path.lexists(target):
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(self.origin.root / name, target, follow_symlinks=False)

    def move_to(self, base: str, content: str) -> None:
        """Sets the files to those of `content`, as changes staged on top of `base`."""
        self._own_git("read-tree", "--reset", "-u", content)
        git_dir = self.path / ".git"
        # An agent may have left links under these names, so nothing is written through them.
        for name in ("index", "HEAD"):
            (git_dir / name).unlink(missing_ok=True)
        shutil.copy2(self.folder / "index", git_dir / "index")
        (git_dir / "HEAD").write_text(f"{base}\n")

    def snapshot(self) -> tuple[str, bool]:
        """Stores the files in the checkout's objects. Returns their git tree, and whether it holds them all."""
        return snapshot_of(self.path, self._own_git)

    def disarm(self) -> None:
        """Removes links and special files from `.git`.

        Call it before `agents_git`, which runs outside the sandbox and would write through a link or hang on a pipe.
        """
        for folder, inner, names in os.walk(self.path / ".git"):
            for path in (Path(folder, name) for name in (*inner, *names)):
                if not (stat.S_ISREG(mode := path.lstat().st_mode) or stat.S_ISDIR(mode)):
                    path.unlink()

    def remove(self) -> None:
        self.forget()
        remove_folder(self.folder)

    def trusted_paths(self) -> list[Path]:
        return control_paths(self.path / ".git")

    def alternates_naming(self, objects: Path) -> Path:
        file = self.folder / f"alternates-{len(objects.parts)}"
        if not file.exists() or file.read_text() != f"{objects}\n":  # a running command may have it mounted
            file.write_text(f"{objects}\n")
        return file

    def agents_git(self, *arguments: str, stdin: str = "", ok: tuple[int, ...] = (0,)) -> str:
        """Runs git in the git folder that agents use. They cannot change its configuration."""
        (self.path / ".git/commondir").unlink(missing_ok=True)
        places = {"GIT_DIR": str(self.path / ".git"), "GIT_WORK_TREE": str(self.path)}
        return run_git(*arguments, cwd=self.path, env=WITHOUT_USER_CONFIG | places, stdin=stdin, ok=ok)

    def _own_git(self, *arguments: str, stdin: str = "") -> str:
        (self.folder / "index.lock").unlink(missing_ok=True)  # one caller at a time, so only a crash leaves it
        places = {
            "GIT_DIR": self.folder / "git",
            "GIT_WORK_TREE": self.path,
            "GIT_INDEX_FILE": self.folder / "index",
            "GIT_OBJECT_DIRECTORY": self.origin.common_dir / "objects",
        }
        env = WITHOUT_USER_CONFIG | {name: str(path) for name, path in places.items()}
        return run_git(*arguments, cwd=self.path, env=env, stdin=stdin)

    def _make_git_dir(self, included: Sequence[str]) -> None:
        git_dir, common = self.path / ".git", self.origin.common_dir
        self.origin.init_like(self.path)
        for folder in ("hooks", "info"):
            (git_dir / folder).mkdir(exist_ok=True)
        inherited = {key: value for _, key, value in self.origin.configuration if _INHERITED.fullmatch(key)}
        for key, value in (self.origin.author | inherited).items():
            self.agents_git("config", key, value)
        excluded = (common / "info/exclude").read_bytes() if (common / "info/exclude").exists() else b""
        never_committed = "".join("/" + re.sub(r"([*?\[\\ ])", r"\\\1", name) + "\n" for name in included)
        (git_dir / "info/exclude").write_bytes(excluded + b"\n" + os.fsencode(never_committed))
        remove_folder(self.folder / "git")
        shutil.copytree(git_dir, self.folder / "git")

        (git_dir / "objects/info/alternates").write_bytes(bytes(common / "objects") + b"\n")
        if (common / "shallow").exists():
            shutil.copyfile(common / "shallow", git_dir / "shallow")
        # The refs are copied, so that `main` and `origin/main` mean here what they do in the checkout.
        refs = self.origin.git(
            "for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/remotes", "refs/tags"
        )
        for file in (git_dir / "packed-refs", self.folder / "refs"):
            file.write_bytes(os.fsencode(refs + "\n" if refs else ""))

    def start_branch(self) -> None:
        """Puts a new worktree on a branch before any agent uses it. Scripts expect agents to commit on a branch."""
        self.agents_git("update-ref", _WORK_REF, "HEAD")
        self.agents_git("symbolic-ref", "HEAD", _WORK_REF)


def remove_folder(path: Path) -> None:
    if path.is_symlink() or path.is_file():
        return path.unlink()
    for folder, inner, _ in os.walk(path):  # some build tools leave folders that cannot be written
        for each in (Path(folder, name) for name in inner):
            if not each.is_symlink() and not os.access(each, os.R_OK | os.W_OK | os.X_OK):
                each.chmod(stat.S_IRWXU)
    return shutil.rmtree(path, ignore_errors=True)
