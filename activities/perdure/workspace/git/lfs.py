"""The files of git-lfs, which live in a store beside git's objects."""

import hashlib
import secrets
import shutil
from pathlib import Path

from perdure.workspace.git.repository import GitError, Repository, is_plain

POINTER = b"version https://git-lfs.github.com/spec/"
SETTINGS = {"lfs.storage": "lfs", "lfs.skipdownloaderrors": "true", "lfs.transfer.maxretries": "1"}
"""A worktree has a store of its own, and a file that cannot be downloaded stays a pointer."""


def store_of(repository: Repository) -> Path:
    """Returns the folder of the checkout's LFS objects. Agents may have put a link there, so test it with `is_plain`."""
    if named := repository.setting("lfs.storage"):
        return (repository.common_dir / Path(named).expanduser()).resolve() / "objects"
    return repository.common_dir / "lfs/objects"


def objects_in(store: Path) -> list[Path]:
    return [file for file in store.glob(f"??/??/{'?' * 64}") if is_plain(file) and file.is_file()]


def copy_new_objects(git_dir: Path, repository: Repository) -> None:
    """Copies a worktree's LFS objects to the checkout's store. Each must match its name, as agents can write them."""
    for file in objects_in(git_dir / "lfs/objects"):
        if (target := store_of(repository).joinpath(file.name[:2], file.name[2:4], file.name)).exists():
            continue
        if not is_plain(target):
            raise GitError(f"The LFS object {target} would be written through a link. Remove the link.")
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f"{secrets.token_hex(6)}.part")
        try:
            shutil.copyfile(file, draft)
            with draft.open("rb") as copy:
                if hashlib.file_digest(copy, "sha256").hexdigest() != file.name:
                    raise GitError(f"The LFS object {file} is damaged. Delete it, and add its file again.")
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def is_pointer(file: Path) -> bool:
    if file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as opened:
        return opened.read(len(POINTER)) == POINTER
