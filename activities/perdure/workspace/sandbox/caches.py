"""Lets tools write the caches that they keep in the user's home, without changing the user's own.

Where the sandbox has overlays, commands see a copy of the home in which each hidden folder has a private layer. So any
tool finds what the user has already downloaded, and can add to it. Elsewhere, variables send the usual tools to private
folders, which start empty.
"""

import os
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from perdure.common.values import digest
from perdure.workspace.sandbox.bounds import Access, Bounds, Rule
from perdure.workspace.sandbox.mounts import OVERLAYABLE, mount_points

_VISIBLE_CACHES = ("go",)
_MOST_ENTRIES = 150
"""In a copy of a folder each entry is a mount, which every command pays for."""
_VARIABLES = {
    "XDG_CACHE_HOME": "",
    "UV_CACHE_DIR": "uv",
    "PIP_CACHE_DIR": "pip",
    "POETRY_CACHE_DIR": "pypoetry",
    "PRE_COMMIT_HOME": "pre-commit",
    "npm_config_cache": "npm",
    "npm_config_store_dir": "pnpm",
    "YARN_CACHE_FOLDER": "yarn",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "COREPACK_HOME": "corepack",
    "GOCACHE": "go-build",
}
# Without a network these tools are better off with the user's own downloads, which they can use read-only.
_DOWNLOAD_VARIABLES = {"CARGO_HOME": "cargo", "GOMODCACHE": "go-mod", "GRADLE_USER_HOME": "gradle"}


def cache_rules(bounds: Bounds, folder: Path, *, has_overlays: bool, read_only: bool) -> list[Rule]:
    """Returns the rules to put before those of `bounds`. `folder` holds everything that commands write to caches.

    A read-only agent sees what the others have written there, and its own writes are discarded.
    """
    home = Path.home().resolve()
    if has_overlays and bounds.rule_for(home).access == "write":  # it is granted, or replaced by the temporary folder
        return []
    if has_overlays and home.is_dir() and home != home.parent and bounds.rule_for(home).path == Path("/"):
        folder.mkdir(parents=True, exist_ok=True)
        return [*_HomeCopy(bounds, folder, "scratch" if read_only else "cache").mirrored(home)]
    (shared := folder / ("caches-of-readers" if read_only else "caches")).mkdir(parents=True, exist_ok=True)
    return [Rule(shared, "cache")]


def keep_strays(folder: Path, target: Path) -> list[str]:
    """Copies to `target` what commands have created in the home that is no cache, and returns its names."""
    home = Path.home().resolve()
    try:
        entries = [*(folder / digest(str(home))).iterdir()]
    except FileNotFoundError:
        return []
    strays = [entry for entry in entries if not (_is_cache(entry.name) or os.path.lexists(home / entry.name))]
    for entry in strays:
        target.mkdir(parents=True, exist_ok=True)
        subprocess.run(["cp", "-a", "--update", "--remove-destination", "--", entry, target], capture_output=True)
    return [entry.name for entry in strays]


def cache_variables(bounds: Bounds) -> dict[str, str]:
    """Returns the variables that tools need if their caches are not at the usual paths."""
    shared = next(
        (rule.path for rule in bounds.rules if rule.access == "cache" and not (rule.source or rule.layer)), None
    )
    if shared is None:
        return {}
    variables = {name: str(shared / inner) for name, inner in _VARIABLES.items()}
    if bounds.network or bounds.hosts:
        variables |= {name: str(shared / inner) for name, inner in _DOWNLOAD_VARIABLES.items()}
        variables["MAVEN_OPTS"] = f"-Dmaven.repo.local={shared / 'maven'}"
    return variables


def _is_cache(name: str) -> bool:
    return name.startswith(".") or name in _VISIBLE_CACHES


class _HomeCopy:
    def __init__(self, bounds: Bounds, folder: Path, access: Access) -> None:
        self._bounds, self._folder, self._access = bounds, folder, access
        self._home, self._mounts, self._seen = Path.home().resolve(), mount_points(), set[Path]()

    def mirrored(self, real: Path) -> Iterator[Rule]:
        """Yields rules that replace a folder by a private one with the same entries, in which tools can make new ones.

        A folder with too many entries stays read-only, and only the caches inside it get layers.
        """
        entries, private = sorted(real.iterdir()), self._folder / digest(str(real))
        if is_copied := len(entries) <= _MOST_ENTRIES:
            private.mkdir(exist_ok=True)
            yield Rule(real, self._access, private)
        for entry in entries:
            if is_copied:
                _prepare_mount_point(entry, private / entry.name)
                yield from () if os.path.islink(entry) else [Rule(entry, "read")]
            if real != self._home or _is_cache(entry.name):
                yield from self._layered(entry, follows_link=real == self._home)
        if real == self._home:  # single caches are often moved to another disk
            for link in filter(os.path.islink, sorted(real.glob(".cache/*"))):
                yield from self._layered(link, follows_link=True)

    def _layered(self, entry: Path, *, follows_link: bool) -> Iterator[Rule]:
        real = Path(os.path.realpath(entry)) if follows_link else entry
        is_folder = os.path.isdir(real) and not os.path.islink(real) and os.access(real, os.R_OK | os.X_OK)
        is_ruled = self._bounds.rule_for(real).path != Path("/")
        if not is_folder or is_ruled or real in self._seen or self._home.is_relative_to(real):
            return
        self._seen.add(real)
        # An overlay can hold neither its own layer nor another mount.
        if any(path.startswith(f"{real}/") for path in (str(self._folder), *self._mounts)):
            yield from self.mirrored(real)
        elif self._can_overlay(real):
            yield Rule(real, self._access, layer=self._folder / digest(str(real)))

    def _can_overlay(self, real: Path) -> bool:
        """The disk that holds the layers has passed the start-up probe."""
        kind = next((self._mounts[str(each)] for each in (real, *real.parents) if str(each) in self._mounts), "")
        return kind in OVERLAYABLE or real.stat().st_dev == self._folder.stat().st_dev


def _prepare_mount_point(entry: Path, copy: Path) -> None:
    """Makes `copy` the same link as `entry`, or else absent or of its kind. Anything else would spoil the mount."""

    def kind(path: Path) -> str | bool:
        return os.readlink(path) if os.path.islink(path) else os.path.isdir(path)

    with suppress(OSError):  # another call is doing the same
        if os.path.lexists(copy) and kind(copy) != kind(entry):
            copy.rename(copy.with_name(f".{copy.name}.replaced-{secrets.token_hex(3)}"))
        if os.path.islink(entry) and not os.path.lexists(copy):
            copy.symlink_to(os.readlink(entry))
