"""What an agent can see and change. The sandbox and the file tools both obey one set of rules."""

import errno
import os
import sys
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Access = Literal["hidden", "read", "write", "scratch"]
"""`scratch` can be read, and what a command writes there is forgotten when it ends."""

_MAX_LINKS = 40


def _spelling(path: Path) -> tuple[str, ...]:
    """macOS finds one file under many spellings."""
    if sys.platform != "darwin":
        return path.parts
    return Path(unicodedata.normalize("NFD", str(path)).casefold()).parts


@dataclass(frozen=True)
class Rule:
    """Holds for `path` and all below it, unless a deeper rule says otherwise."""

    path: Path
    access: Access
    source: Path | None = None
    """What is shown at `path`, if not the machine's own files."""
    layer: Path | None = None
    """Where a `scratch` folder keeps what is written to it, if that is not to be forgotten."""


class Bounds:
    """Paths are as the agent sees them. Of two rules for one path, the later holds."""

    def __init__(self, cwd: Path, temp: Path, rules: Iterable[Rule], *, network: bool, confined: bool = True) -> None:
        self.cwd, self.temp, self.network, self.confined = cwd, temp, network, confined
        everything = Rule(Path("/"), "read" if confined else "write")
        self._rules = {_spelling(rule.path): rule for rule in (everything, *rules)}
        self._deepest = max(map(len, self._rules))

    @property
    def rules(self) -> list[Rule]:
        """Outermost first."""
        return sorted(self._rules.values(), key=lambda rule: len(rule.path.parts))

    def rule_for(self, path: Path) -> Rule:
        parts = _spelling(path)[: self._deepest]
        return next(rule for depth in range(len(parts), 0, -1) if (rule := self._rules.get(parts[:depth])))

    def on_host(self, path: Path) -> Path:
        rule = self.rule_for(path)
        return path if rule.source is None else rule.source.joinpath(*path.parts[len(rule.path.parts) :])

    def resolve(self, given: str) -> Path:
        """Follows links as the sandbox would, where they point into the agent's view of the machine."""
        pending = list(reversed((self.cwd / os.path.expanduser(given)).parts[1:]))
        current, links = Path("/"), 0
        while pending:
            part = pending.pop()
            current = current.parent if part == ".." else current / part
            if self.rule_for(current).access != "hidden" and (host := self.on_host(current)).is_symlink():
                if (links := links + 1) > _MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                pending += reversed((current.parent / host.readlink()).parts[1:])
                current = Path("/")
        return current

    def guarded_in_writable(self) -> list[Rule]:
        """The rules that take something away from a folder that can be written."""
        inner = [rule for rule in self.rules[1:] if rule.access in ("read", "hidden")]
        return [rule for rule in inner if self.rule_for(rule.path.parent).access == "write"]
