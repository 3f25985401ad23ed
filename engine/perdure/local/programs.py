"""The programs that perdure runs: from PATH, or else fetched once from conda-forge."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from perdure.common.errors import Refused
from perdure.local.home import programs_folder
from perdure.workspace.sandbox import SEATBELT, Sandbox, no_sandbox, proven_sandbox


@dataclass(frozen=True)
class Program:
    name: str
    package: str
    version: str

    @property
    def _prefix(self) -> Path:
        return programs_folder() / f"{self.package}-{self.version}"

    def find(self) -> Path | None:
        if on_path := shutil.which(self.name):
            return Path(on_path).resolve()
        return self._prefix.resolve() / "bin" / self.name if (self._prefix / "complete").exists() else None

    async def ensure(self) -> Path:
        """Shows its progress on standard error."""
        if found := self.find():
            return found
        from filelock import AsyncFileLock  # slow to import

        try:
            self._prefix.parent.mkdir(parents=True, exist_ok=True)
            async with AsyncFileLock(f"{self._prefix}.lock"):
                if self.find() is None:
                    await self._fetch()
        except Exception as error:  # rattler's errors have no common base
            raise Refused(
                f"{self.name} is not on PATH, and could not be fetched from conda-forge: {str(error).strip()}\n"
                f"Check the network and try again, or install {self.package} yourself."
            ) from None
        return self._prefix.resolve() / "bin" / self.name

    async def _fetch(self) -> None:
        from rattler import Gateway, VirtualPackage, install, solve

        print(f"Fetching {self.package} {self.version} from conda-forge. This happens once.", file=sys.stderr)
        shutil.rmtree(self._prefix, ignore_errors=True)
        cache = programs_folder().with_name("downloads")
        spec = f"{self.package}=={self.version}"
        records = await solve(
            ["conda-forge"], [spec], Gateway(cache / "index"), virtual_packages=VirtualPackage.detect()
        )
        await install(
            records, self._prefix, cache / "packages", execute_link_scripts=False, show_progress=sys.stderr.isatty()
        )
        (self._prefix / "complete").touch()


TEMPORAL = Program("temporal", "temporalio-cli", "1.7.0")
RIPGREP = Program("rg", "ripgrep", "15.2.0")
BUBBLEWRAP = Program("bwrap", "bubblewrap", "0.11.1")


async def sandbox_program() -> Path:
    if sys.platform == "darwin":
        return SEATBELT
    try:
        return await BUBBLEWRAP.ensure()
    except Refused as error:
        raise no_sandbox(str(error)) from None


async def working_sandbox() -> Sandbox:
    return await proven_sandbox(await sandbox_program())
