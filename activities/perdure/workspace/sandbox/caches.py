"""Lets tools write the caches that they keep in the user's home, without changing the user's own.

Where the sandbox has overlays, commands see a copy of the home in which each hidden folder has a private layer. So any
tool finds what the user has already downloaded, and can add to it. Elsewhere, variables send the usual tools to private
folders, which start empty.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from perdure.common.values import digest
from perdure.workspace.sandbox.bounds import Bounds, Rule

_VISIBLE_CACHES = ("go",)
_MOST_MOUNTS = 400
"""Each entry of the home is a mount, which every command pays for."""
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
    "CARGO_HOME": "cargo",
    "GOCACHE": "go-build",
    "GOMODCACHE": "go-mod",
    "GRADLE_USER_HOME": "gradle",
}


def cache_rules(bounds: Bounds, folder: Path, *, has_overlays: bool) -> list[Rule]:
    """Returns the rules to put before those of `bounds`. `folder` holds everything that commands write to caches."""
    home = Path.home().resolve()
    if has_overlays and home.is_dir() and home != home.parent:
        if bounds.rule_for(home) != bounds.rule_for(Path("/")):  # it is granted, or replaced by the temporary folder
            return []
        # An overlay can hold neither its own layer nor another mount.
        obstacles = [folder, *(Path(each.mountpoint) for each in psutil.disk_partitions(all=True))]
        rules = [*_HomeCopy(bounds, folder, obstacles).mirrored(home, is_home=True)]
        if len(rules) <= _MOST_MOUNTS:
            return rules
    (shared := folder / "caches").mkdir(parents=True, exist_ok=True)
    return [Rule(shared, "cache")]


def cache_variables(bounds: Bounds) -> dict[str, str]:
    """Returns the variables that tools need if their caches are not at the usual paths."""
    shared = next(
        (rule.path for rule in bounds.rules if rule.access == "cache" and not (rule.source or rule.layer)), None
    )
    if shared is None:
        return {}
    variables = {name: str(shared / inner) for name, inner in _VARIABLES.items()}
    return variables | {"MAVEN_OPTS": f"-Dmaven.repo.local={shared / 'maven'}"}


class _HomeCopy:
    def __init__(self, bounds: Bounds, folder: Path, obstacles: Sequence[Path]) -> None:
        self._bounds, self._folder, self._obstacles = bounds, folder, obstacles
        self._home, self._seen = Path.home().resolve(), set[Path]()

    def mirrored(self, real: Path, *, is_home: bool = False) -> Iterator[Rule]:
        """Yields rules that replace a folder by a private one with the same entries, in which tools can make new ones."""
        (private := self._folder / digest(str(real))).mkdir(parents=True, exist_ok=True)
        yield Rule(real, "cache", private)
        for entry in sorted(real.iterdir()):
            _match_link(entry, private / entry.name)
            is_cache = not is_home or entry.name.startswith(".") or entry.name in _VISIBLE_CACHES
            if not os.path.islink(entry):
                yield from self._layered(entry) if is_cache and os.path.isdir(entry) else [Rule(entry, "read")]
            elif is_cache and is_home and os.path.isdir(target := Path(os.path.realpath(entry))):
                yield from () if self._home.is_relative_to(target) else self._layered(target)

    def _layered(self, real: Path) -> Iterator[Rule]:
        if real in self._seen or self._bounds.rule_for(real) != self._bounds.rule_for(Path("/")):
            return  # it has a rule of its own, or lies under one
        self._seen.add(real)
        if not os.access(real, os.R_OK | os.X_OK):
            yield Rule(real, "read")
        elif any(real in obstacle.parents for obstacle in self._obstacles):
            yield from self.mirrored(real)
        else:
            yield Rule(real, "cache", layer=self._folder / digest(str(real)))


def _match_link(entry: Path, copy: Path) -> None:
    """Makes `copy` the same link as `entry`, or no link. A link that an agent left there would redirect the mount."""
    target = os.readlink(entry) if os.path.islink(entry) else None
    with suppress(OSError):  # another call is doing the same
        if copy.is_symlink() and os.readlink(copy) != target:
            copy.unlink()
        if target and not os.path.lexists(copy):
            copy.symlink_to(target)
