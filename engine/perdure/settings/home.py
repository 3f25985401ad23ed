"""The folders in which perdure keeps its state. Two homes share nothing except downloaded programs."""

import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from perdure.common.errors import Refused
from perdure.common.values import digest


def default_home() -> Path:
    return platformdirs.user_state_path("perdure")


def programs_folder() -> Path:
    return platformdirs.user_cache_path("perdure") / "programs"


@dataclass(frozen=True)
class WorkerPaths:
    """The folders and files that belong to the worker."""

    private: tuple[Path, ...]
    """The worker's home and store, which agents may not see."""
    programs: Path
    trees: Path
    temp: Path
    conversations: Path
    """The folder in which providers that are programs keep the state of unfinished calls."""
    caches: Path
    """What commands in a workspace write to the caches in the user's home."""


@dataclass(frozen=True)
class Home:
    path: Path

    @staticmethod
    def open(path: str | os.PathLike[str] | None = None) -> "Home":
        chosen = Path(path or os.environ.get("PERDURE_HOME") or default_home()).expanduser().resolve()
        try:
            chosen.mkdir(mode=0o700, parents=True, exist_ok=True)
            if chosen.stat().st_mode & 0o077:
                chosen.chmod(0o700)
        except OSError as error:
            raise Refused(f"Cannot use {chosen} as perdure's home: {error.strerror}. Set PERDURE_HOME.") from None
        return Home(chosen)

    @property
    def config_file(self) -> Path:
        return self.path / "config.toml"

    @property
    def store_file(self) -> Path:
        return self.path / "store.db"

    @property
    def temporal_file(self) -> Path:
        return self.path / "temporal.db"

    @property
    def scripts(self) -> Path:
        """The folder of editable copies, to resume from, of scripts that have no file of their own."""
        return self.path / "scripts"

    @property
    def checkouts(self) -> Path:
        return self.path / "checkouts"

    @property
    def full_name(self) -> str:
        """A name that distinguishes this home from those on other machines."""
        return f"{socket.gethostname()}:{self.path}"

    @property
    def worker_identity(self) -> str:
        """The name under which the local worker appears among a task queue's pollers."""
        return f"perdure-local-{digest(str(self.path))[:8]}@{socket.gethostname()}"

    def paths(self, store_files: Sequence[Path]) -> WorkerPaths:
        folders = (self.path / name for name in ("trees", "tmp", "conversations", "caches"))
        return WorkerPaths((self.path, default_home(), *store_files), programs_folder(), *folders)

    def log_file(self, service: str) -> Path:
        (folder := self.path / "logs").mkdir(exist_ok=True)
        return folder / f"{service}.log"
