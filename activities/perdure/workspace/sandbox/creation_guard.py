"""Keeps one command from creating a protected file or changing a link to one, which no mount can prevent."""

import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from perdure.workspace.git.trees import remove_folder
from perdure.workspace.sandbox.bounds import CAN_REMAP, Bounds, Rule

_MOST_ENTRIES = 50


class CreationGuard:
    """Make one just before a command starts, and sweep once it has ended.

    `reasons` says why each path is protected. `folder` is out of the command's reach. In a place that `is_shared`, the
    user and their Claude Code may be writing too. So the command gets a private .claude folder there, with the real
    one's entries mounted in it, which tells their new files from its own.
    """

    def __init__(self, bounds: Bounds, reasons: Mapping[Path, str], folder: Path, *, is_shared: bool) -> None:
        self._reasons, self._folder, self._is_shared = reasons, folder, is_shared
        self.rules: list[Rule] = []
        self._private: dict[Path, tuple[Path, list[str]]] = {}
        self._watched: dict[tuple[Path, Path], tuple[tuple[Path, str | None] | None, str]] = {}
        for path, reason in reasons.items():
            rule = bounds.rule_for(path)
            if rule.access != "write" or rule.layer:
                continue
            top, inside = rule.source or rule.path, path.relative_to(rule.path)
            found = _obstacle(top, inside)
            if found is None and not CAN_REMAP:  # Seatbelt can deny a path that does not exist
                self.rules.append(Rule(path, "read"))
            is_in_folder = found is None and (top / inside).parent.is_dir()
            may_copy = is_shared and path.parent.name == ".claude" and not rule.source
            if is_in_folder and (not CAN_REMAP or (may_copy and self._copy(path.parent, bounds))):
                continue
            if found is None or found[1] is not None:
                self._watched[top, inside] = found, reason

    def sweep(self) -> list[str]:
        """Undoes what the command may not do, and returns a message for each. Nothing is deleted from a checkout."""
        notes = [note for real in self._private for note in self._deliver(real)]
        for (top, inside), (before, reason) in self._watched.items():
            if (now := _obstacle(top, inside)) == before:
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

    def _set_aside(self, path: Path) -> Path:
        name = f"{path.name}.refused-{secrets.token_hex(3)}"
        self._folder.mkdir(parents=True, exist_ok=True)
        return path.rename(path.with_name(name) if self._is_shared else self._folder / name)

    def _copy(self, real: Path, bounds: Bounds) -> bool:
        if real not in self._private:
            if len(names := os.listdir(real)) > _MOST_ENTRIES:
                return False
            (private := self._folder / secrets.token_hex(8)).mkdir(parents=True)
            self._private[real] = private, names
            self.rules.append(Rule(real, "write", private))
            for entry in (real / name for name in names):
                if entry.is_symlink():
                    (private / entry.name).symlink_to(entry.readlink())
                elif bounds.rule_for(entry).path != entry:
                    self.rules.append(Rule(entry, "write"))
        return True

    def _deliver(self, real: Path) -> Iterator[str]:
        private, known = self._private[real]
        for entry in (private / name for name in os.listdir(private) if name not in known):
            if reason := self._reasons.get(real / entry.name):
                yield f"{real.name}/{entry.name} {reason}, so the one that a command wrote was discarded."
            else:
                _move(entry, real / entry.name)
        remove_folder(private)


def _obstacle(top: Path, inside: Path) -> tuple[Path, str | None] | None:
    """Returns the first link on the way to a path and its target, or else the path if it exists."""
    for name in inside.parts:
        with suppress(OSError):
            return (top := top / name), os.readlink(top)
    return (top, None) if os.path.lexists(top) else None


def _move(source: Path, target: Path) -> None:
    """Another command may have made the same folder meanwhile."""
    is_folder, is_taken = (path.is_dir() and not path.is_symlink() for path in (source, target))
    if is_folder and is_taken:
        for entry in source.iterdir():
            _move(entry, target / entry.name)
        return
    if is_taken or (is_folder and os.path.lexists(target)):
        target = target.with_name(f"{target.name}-{secrets.token_hex(3)}")
    target.unlink(missing_ok=True)
    with suppress(shutil.SpecialFileError):
        shutil.move(source, target)
