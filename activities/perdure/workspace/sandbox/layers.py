"""Layers, which hold agents' changes to a folder that must itself stay unchanged.

Overlay mounts cannot safely share the folder that they write to. So each command sees the layer read-only, writes to a
folder of its own on top, and has that merged into the layer when it ends. The file tools run outside the sandbox, and
read and write the layer themselves. All of it is in the format of Linux's overlayfs.
"""

import fcntl
import os
import secrets
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from perdure.workspace.git.trees import remove_folder

_OPAQUE = ("user.overlay.opaque", "trusted.overlay.opaque")


def upper(layer: Path) -> Path:
    return layer / "upper"


@contextmanager
def for_one_command(layer: Path) -> Iterator[tuple[Path, Path]]:
    """Yields the upper and work folders for one overlay mount, and then merges what was written into the layer."""
    upper(layer).mkdir(parents=True, exist_ok=True)
    own = layer / f"command-{secrets.token_hex(6)}"
    changes, work = own / "changes", own / "work"
    for folder in (own, changes, work):
        folder.mkdir()
    try:
        yield changes, work
    finally:
        with suppress(FileNotFoundError):  # the worktree has been removed
            if os.listdir(changes):
                with _locked(layer):
                    _merge(changes, upper(layer), work)
        _discard(own)


@contextmanager
def _locked(layer: Path) -> Iterator[None]:
    descriptor = os.open(layer, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child that is being started may share the descriptor
        os.close(descriptor)


def _merge(changes: Path, target: Path, trash: Path) -> None:
    """Moves a folder's entries onto those of `target`. No link is followed on either side."""
    for new in changes.iterdir():
        old = target / new.name
        mode, old_mode = _opened_up(new), _opened_up(old)
        if stat.S_ISDIR(mode) and stat.S_ISDIR(old_mode) and not _is_opaque(new):
            _merge(new, old, trash)
        else:
            if old_mode and (stat.S_ISDIR(mode) or stat.S_ISDIR(old_mode)):
                old.rename(trash / secrets.token_hex(6))
            new.rename(old)
        if stat.S_ISDIR(mode):
            old.chmod(stat.S_IMODE(mode))


def _opened_up(path: Path) -> int:
    """Returns a path's mode, or 0 if it is missing. A read-only folder, as in Go's cache, is made writable."""
    try:
        mode = path.lstat().st_mode
    except FileNotFoundError:
        return 0
    if stat.S_ISDIR(mode) and ~mode & stat.S_IRWXU:
        path.chmod(stat.S_IMODE(mode) | stat.S_IRWXU)
    return mode


def _discard(own: Path) -> None:
    try:
        for folder in ("work/work", "work", "changes", ""):
            (own / folder).rmdir()
    except OSError:  # it holds what was replaced, which may be a whole node_modules
        threading.Thread(target=remove_folder, args=[own], daemon=True).start()


def covers(layer: Path, inside: Sequence[str]) -> bool:
    """Whether the layer decides what is at this relative path, because it changes, deletes or replaces it."""
    path = upper(layer)
    for part in inside:
        try:
            mode = (path := path / part).lstat().st_mode
        except OSError:
            return False
        if not stat.S_ISDIR(mode) or _is_opaque(path):
            return True
    return bool(inside)


def prepared(layer: Path, inside: Sequence[str]) -> Path:
    """Returns the layer's path for a file that is about to be written. A folder that was deleted is made again."""
    (path := upper(layer)).mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        for part in inside[:-1]:
            if is_deleted(status := (path := path / part).lstat()):
                path.unlink()
                path.mkdir()
                os.setxattr(path, _OPAQUE[0], b"y", follow_symlinks=False)
            elif not stat.S_ISDIR(status.st_mode):
                break
    return upper(layer).joinpath(*inside)


def is_deleted(status: os.stat_result) -> bool:
    """Whether a file is the marker that overlayfs leaves in place of a deleted one."""
    return stat.S_ISCHR(status.st_mode) and status.st_rdev == 0


def _is_opaque(folder: Path) -> bool:
    """Whether the folder was deleted and made again, so that nothing below shows through."""
    for name in _OPAQUE:
        with suppress(OSError):
            return os.getxattr(folder, name, follow_symlinks=False) == b"y"
    return False
