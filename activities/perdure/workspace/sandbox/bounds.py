"""What an agent can see and change. The sandbox and the file tools both obey one set of rules."""

import errno
import os
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Access = Literal["hidden", "read", "write", "scratch"]
"""What an agent may do with a path. `scratch` is readable, and writes to it are discarded when the command ends."""

CAN_REMAP = sys.platform == "linux"
"""Whether the sandbox can show one folder at another's path."""

_MAX_LINKS = 40


def _spelling(path: Path) -> tuple[str, ...]:
    """Returns a path's parts in a comparable form. macOS ignores case and Unicode normalization in names."""
    if sys.platform != "darwin":
        return path.parts
    return Path(unicodedata.normalize("NFD", str(path)).casefold()).parts


@dataclass(frozen=True)
class Rule:
    """The access to `path` and everything below it, unless a deeper rule overrides it."""

    path: Path
    access: Access
    source: Path | None = None
    """The host path that is mounted at `path`, if it is a different one."""
    layer: Path | None = None
    """Where writes to a `scratch` folder are kept, if they must persist."""


class Bounds:
    """An agent's access rules, with paths as the agent sees them. Of two rules for one path, the later wins."""

    def __init__(
        self,
        cwd: Path,
        temp: Path,
        rules: Iterable[Rule],
        *,
        network: bool,
        confined: bool = True,
        hosts: Sequence[str] = (),
    ) -> None:
        self.hosts = hosts
        """What `--allow-host` opens to commands that have no other network, each as HOST or HOST:PORT."""
        self.cwd, self.temp, self.network, self.confined = cwd, temp, network, confined
        everything = Rule(Path("/"), "read" if confined else "write")
        self._rules = {_spelling(rule.path): rule for rule in (everything, *rules)}
        self._deepest = max(map(len, self._rules))

    @property
    def rules(self) -> list[Rule]:
        """Returns the rules, outermost first."""
        return sorted(self._rules.values(), key=lambda rule: len(rule.path.parts))

    def rule_for(self, path: Path) -> Rule:
        parts = _spelling(path)[: self._deepest]
        return next(rule for depth in range(len(parts), 0, -1) if (rule := self._rules.get(parts[:depth])))

    def on_host(self, path: Path) -> Path:
        rule = self.rule_for(path)
        return path if rule.source is None else rule.source.joinpath(*path.parts[len(rule.path.parts) :])

    def resolve(self, given: str) -> Path:
        """Resolves a path as the sandbox would, following links within the agent's view of the machine."""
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
        """Returns the rules that hide or write-protect something inside a writable folder."""
        inner = [rule for rule in self.rules[1:] if rule.access in ("read", "hidden")]
        return [rule for rule in inner if self.rule_for(rule.path.parent).access == "write"]
