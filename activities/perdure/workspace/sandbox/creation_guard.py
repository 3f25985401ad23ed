"""Keeps one command from creating a protected file or changing a link to one, which no mount can prevent."""

import os
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from perdure.workspace.git.repository import GitError, Repository
from perdure.workspace.sandbox.bounds import CAN_REMAP, Bounds, Rule


class CreationGuard:
    """Make one just before a command starts, and sweep once it has ended.

    `reasons` says why each path is protected. `folder` is out of the command's reach. In a place that `is_shared`, the
    user may be writing too, so a new file is only renamed, and one that a checkout of their own has brought stays.
    """

    def __init__(self, bounds: Bounds, reasons: Mapping[Path, str], folder: Path, *, is_shared: bool) -> None:
        self._folder, self._is_shared, self._began = folder, is_shared, int(time.time())
        self.rules: list[Rule] = []
        self._watched: dict[tuple[Path, Path], tuple[tuple[Path, str | None] | None, str]] = {}
        for path, reason in reasons.items():
            rule = bounds.rule_for(path)
            if rule.access != "write" or rule.layer:
                continue
            top, inside = rule.source or rule.path, path.relative_to(rule.path)
            found = _obstacle(top, inside)
            if found is None and not CAN_REMAP:  # Seatbelt can deny a path that does not exist
                self.rules.append(Rule(path, "read"))
                if (top / inside).parent.is_dir():
                    continue
            if found is None or found[1] is not None:
                self._watched[top, inside] = found, reason

    def sweep(self) -> list[str]:
        """Undoes what the command may not do, and returns a message for each. Nothing is deleted from a checkout."""
        notes = []
        for (top, inside), (before, reason) in self._watched.items():
            if (now := _obstacle(top, inside)) == before or (not before and self._was_checked_out(now)):
                continue
            path = (before or now or (top / inside, None))[0]
            if now and now[1] is not None and path.is_relative_to(now[0]):
                path = now[0]  # nothing is renamed through a link
            with suppress(FileNotFoundError):
                aside = self._set_aside(path)
                notes.append(f"{inside} {reason}. It appeared while an agent's command ran, and was moved to {aside}")
            if before and before[1]:
                with suppress(OSError):
                    before[0].parent.mkdir(parents=True, exist_ok=True)
                    before[0].symlink_to(before[1])
                    notes.append(f"{inside} {reason}, so the link {before[0].name} was put back.")
        return notes

    def _was_checked_out(self, found: tuple[Path, str | None] | None) -> bool:
        """Whether a file is as HEAD has it, and HEAD is older than the command."""
        if not (self._is_shared and found and found[1] is None and (path := found[0]).is_file()):
            return False
        with suppress(GitError, ValueError):
            if repository := Repository.around(path.parent):
                git, name = repository.git, path.relative_to(repository.root)
                is_older = int(git("log", "--no-show-signature", "-1", "--format=%ct")) < self._began
                return is_older and git("rev-parse", f"HEAD:{name}") == git(
                    "hash-object", "--no-filters", "--", str(path)
                )
        return False

    def _set_aside(self, path: Path) -> Path:
        name = f"{path.name}.refused-{secrets.token_hex(3)}"
        self._folder.mkdir(parents=True, exist_ok=True)
        return path.rename(path.with_name(name) if self._is_shared else self._folder / name)


def _obstacle(top: Path, inside: Path) -> tuple[Path, str | None] | None:
    """Returns the first link on the way to a path and its target, or else the path if it exists."""
    for name in inside.parts:
        with suppress(OSError):
            return (top := top / name), os.readlink(top)
    return (top, None) if os.path.lexists(top) else None
