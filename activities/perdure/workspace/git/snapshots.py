"""Converts a folder to a git tree, and a commit to a folder, without running any of the repository's programs."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from perdure.workspace.git.repository import WITHOUT_USER_CONFIG, Repository, run_git

Git = Callable[..., str]


def snapshot_of(folder: Path, git: Git) -> tuple[str, bool]:
    """Returns the files' git tree, and whether it holds them all. `git` must use an index that no agent can reach."""

    def holds_file(name: str) -> bool:
        path = folder / name
        return (path.is_file() or path.is_symlink()) and os.path.realpath(path.parent) == str(path.parent)

    # `git add` would run git inside any repository that an agent had nested here.
    touched = dict.fromkeys(filter(None, git("ls-files", "-z", "--modified", "--deleted").split("\0")))
    if gone := {path for path in touched if not holds_file(path)}:
        git("update-index", "--force-remove", "-z", "--stdin", stdin="".join(f"{path}\0" for path in gone))
    changed = [*(touched.keys() - gone), *git("ls-files", "-z", "--others", "--exclude-standard").split("\0")]
    files = "".join(f"{path}\0" for path in changed if path and not path.endswith("/"))
    git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=files)
    return git("write-tree"), not any(path.endswith("/") for path in changed)


@contextmanager
def scratch_git(repository: Repository, folder: Path) -> Iterator[Git]:
    """Yields a git runner for `folder` that uses the repository's objects, but not its index or configuration."""
    with tempfile.TemporaryDirectory(prefix="perdure-git-") as git_dir:
        repository.init_like(Path(git_dir), "--bare")
        places = {
            "GIT_DIR": git_dir,
            "GIT_WORK_TREE": folder,
            "GIT_OBJECT_DIRECTORY": repository.common_dir / "objects",
        }
        yield partial(run_git, cwd=folder, env=WITHOUT_USER_CONFIG | {name: str(path) for name, path in places.items()})


@contextmanager
def files_at(repository: Repository, commit: str) -> Iterator[Path]:
    """Yields a temporary copy of a commit. Links out of it are removed, as the worker reads it outside any sandbox."""
    with tempfile.TemporaryDirectory(prefix="perdure-config-") as name:
        root = Path(name).resolve()
        with scratch_git(repository, root) as git:
            git("read-tree", "--reset", "-u", commit)
            entries = git("ls-files", "--stage", "-z").split("\0")
        links = [root / entry.partition("\t")[2] for entry in entries if entry.startswith("120000 ")]
        for link in [link for link in links if not Path(os.path.realpath(link)).is_relative_to(root)]:
            link.unlink()
        (root / ".git").touch()  # marks the project's root
        yield root
