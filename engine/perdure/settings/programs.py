"""Finds the programs that perdure runs on the PATH, or else downloads them once from conda-forge."""

import asyncio
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from perdure.common.errors import Refused
from perdure.settings.home import programs_folder
from perdure.store.disk import full_disk

_REMINDER_SECONDS = 30
_RETRY_SECONDS = (0.5, 2.0)
_ROOM_TO_FETCH = 300 << 20


@dataclass(frozen=True)
class Program:
    name: str
    package: str
    version: str
    channel: str = "conda-forge"

    @property
    def _prefix(self) -> Path:
        return programs_folder() / f"{self.package}-{self.version}"

    def find(self) -> Path | None:
        if on_path := shutil.which(self.name):
            return Path(on_path).resolve()
        fetched = self._prefix.resolve() / "bin" / self.name
        # A cache cleaner may delete either file and leave the other.
        return fetched if (self._prefix / "complete").exists() and fetched.exists() else None

    async def ensure(self) -> Path:
        """Returns the program's path. If it must be downloaded first, progress is shown on standard error."""
        if found := self.find():
            return found
        from filelock import AsyncFileLock  # slow to import

        _tell(f"Fetching {self.package} {self.version} from {self.channel}. This happens once.")
        reminders = asyncio.create_task(self._remind())
        try:
            self._prefix.parent.mkdir(parents=True, exist_ok=True)
            async with AsyncFileLock(f"{self._prefix}.lock"):
                if self.find() is None:
                    await self._fetch_with_retries()
        except Exception as error:  # rattler's errors have no common base
            raise Refused(
                f"{self.name} is not on PATH, and could not be fetched from {self.channel}: {str(error).strip()}\n"
                f"{_remedy(error)} Then try again, or install {self.package} yourself."
            ) from None
        finally:
            reminders.cancel()
        return self._prefix.resolve() / "bin" / self.name

    async def _remind(self) -> None:
        while True:
            await asyncio.sleep(_REMINDER_SECONDS)
            _tell(f"Still fetching {self.package}. If the network has stalled, it is safe to interrupt and try again.")

    async def _fetch_with_retries(self) -> None:
        for pause in _RETRY_SECONDS:
            with suppress(Exception):  # the last try reports the error
                return await self._fetch()
            await asyncio.sleep(pause)
        return await self._fetch()

    async def _fetch(self) -> None:
        from rattler import Gateway, VirtualPackage, install, solve

        shutil.rmtree(self._prefix, ignore_errors=True)
        cache = programs_folder().with_name("downloads")
        spec = f"{self.package}=={self.version}"
        records = await solve(
            [self.channel], [spec], Gateway(cache / "index"), virtual_packages=VirtualPackage.detect()
        )
        await install(
            records, self._prefix, cache / "packages", execute_link_scripts=False, show_progress=sys.stderr.isatty()
        )
        (self._prefix / "complete").touch()


def _tell(text: str) -> None:
    with suppress(OSError):  # in a service it goes to a log, whose disk may be full
        print(text, file=sys.stderr)


def _remedy(error: Exception) -> str:
    folder = programs_folder().parent
    if isinstance(error, OSError) and error.filename and not full_disk(folder):
        return f"Make {folder} writable, or set XDG_CACHE_HOME."
    # The failed download's files have been removed by now, so the disk may no longer look completely full.
    return full_disk(folder, needed=_ROOM_TO_FETCH) or "Check the network, and HTTPS_PROXY if you need a proxy."


TEMPORAL = Program("temporal", "temporalio-cli", "1.7.0")
RIPGREP = Program("rg", "ripgrep", "15.2.0")
BUBBLEWRAP = Program("bwrap", "bubblewrap", "0.11.1")
