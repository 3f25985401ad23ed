"""Packs the small files of a run's temporary folder, through which scripts pass data from one agent to another."""

import io
import os
import stat
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from perdure.workspace.sandbox.bounds import Bounds, Rule
from perdure.workspace.sandbox.files import Files

MAX_BYTES, _MAX_FILES, _MAX_LISTED = 8 << 20, 2000, 10_000

Listing = dict[str, tuple[int, int, int]]
"""The size, time of change and mode of each file."""


def listing_of(folder: Path) -> Listing:
    """Lists the files that fit the limits."""
    listing, total = {}, 0
    for name, status in sorted(islice(_files_in(folder), _MAX_LISTED), key=_priority)[:_MAX_FILES]:
        if total + status.st_size <= MAX_BYTES:
            total += status.st_size
            listing[name] = status.st_size, status.st_ctime_ns, status.st_mode
    return listing


def packed(folder: Path, listing: Listing) -> bytes:
    # Agents may be swapping files for links meanwhile, so each is read as if nothing outside the folder existed.
    rules = Rule(Path("/"), "hidden"), Rule(folder, "read")
    files = Files(Bounds(folder, folder, rules, network=False))
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, (size, _, mode) in listing.items():
            with suppress(OSError, UnicodeError), files.open(str(folder / name)) as file:
                (entry := zipfile.ZipInfo(name)).external_attr = mode << 16
                archive.writestr(entry, file.read(size), zipfile.ZIP_DEFLATED, 1)
    return data.getvalue()


def unpack(data: bytes, folder: Path) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for entry in archive.infolist():
            os.chmod(archive.extract(entry, folder), entry.external_attr >> 16 & 0o777)


def _priority(file: tuple[str, os.stat_result]) -> tuple[int, int]:
    """Scripts pass files near the top, while tools bury their caches."""
    return file[0].count("/"), file[1].st_size


def _files_in(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    for parent, _, names in islice(os.walk(folder), _MAX_FILES):
        for path in (Path(parent, name) for name in names):
            with suppress(OSError):
                if stat.S_ISREG((status := path.lstat()).st_mode):
                    yield str(path.relative_to(folder)), status
