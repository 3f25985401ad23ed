"""Reads the changes of many commits at once, for people. No setting or attribute of the user's has any effect."""

import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from perdure.common.text import well_formed
from perdure.model.changes import FileChange
from perdure.workspace.git.changes import DIFF, EACH_COMMIT, FILES, by_commit, files_in
from perdure.workspace.git.repository import INERT, REFS_AS_FILES, WITHOUT_USER_CONFIG, Repository, run_git

Bases = Mapping[str, str | None]
"""Commits, each with the commit to compare it with. None stands for its first parent."""

_SETTINGS = INERT | {"core.attributesFile": os.devnull, "core.quotePath": "false"}


@contextmanager
def borrowing(origin: Repository | None, like: str) -> Iterator[Repository]:
    """Yields a temporary bare repository that can read the objects of `origin`. `like` is any id of those objects."""
    with tempfile.TemporaryDirectory(prefix="perdure-diff-") as name:
        folder = Path(name).resolve()
        scratch = Repository(
            folder, folder, folder, (origin.root, origin.common_dir, *origin.writable) if origin else ()
        )
        hash_kind, env = "sha1" if len(like) == 40 else "sha256", _environment(scratch) | REFS_AS_FILES
        run_git("init", "--quiet", "--bare", "--template=", f"--object-format={hash_kind}", cwd=folder, env=env)
        if origin:
            (folder / "objects/info/alternates").write_bytes(os.fsencode(origin.common_dir / "objects") + b"\n")
            if (shallow := origin.common_dir / "shallow").is_file():
                shutil.copyfile(shallow, folder / "shallow")
        yield scratch


def commits_named(repository: Repository, names: Collection[str]) -> dict[str, str]:
    """Returns the commit for each name that has one."""
    asked = [name for name in names if re.fullmatch(r"[\w./-]+", name)]
    stdin = "".join(f"{name}^{{commit}}\n" for name in asked)
    rows = repository.git("cat-file", "--batch-check=%(objectname)", stdin=stdin).split("\n") if asked else []
    return {name: row for name, row in zip(asked, rows, strict=True) if " " not in row}


def files_of(scratch: Repository, commits: Bases) -> dict[str, tuple[FileChange, ...]]:
    return {commit: file_changes_in(part) for commit, part in by_commit(_diff(scratch, commits, *FILES))}


def file_changes_in(listed: str) -> tuple[FileChange, ...]:
    return tuple(
        FileChange(
            each["path"], each["status"], each["from"], each["added"] or 0, each["removed"] or 0, each["added"] is None
        )
        for each in files_in(listed, well_formed)
    )


def patches_of(scratch: Repository, commits: Bases, *, with_binary: bool) -> dict[str, str]:
    listed = _diff(scratch, commits, "--binary" if with_binary else "--patch")
    parts = re.split(r"^\0\0([0-9a-f]{40,64})\n+", listed, flags=re.M)[1:]  # no line of a patch begins with a NUL
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _diff(scratch: Repository, commits: Bases, *options: str) -> str:
    stdin = "".join(f"{commit} {base}\n" if base else f"{commit}\n" for commit, base in commits.items())
    arguments = (*DIFF, *EACH_COMMIT, "--root", *options)
    return run_git(*arguments, cwd=scratch.root, env=_environment(scratch), settings=_SETTINGS, stdin=stdin, exact=True)


def _environment(scratch: Repository) -> dict[str, str]:
    own = {"GIT_DIR": str(scratch.git_dir), "PATH": scratch.search_path, "GIT_ATTR_NOSYSTEM": "1"}
    return WITHOUT_USER_CONFIG | own
