"""What an agent can see and change. The sandbox and the file tools both obey one set of rules."""

import copy
import errno
import os
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from perdure.workspace.sandbox import layers
from perdure.workspace.sandbox.restrictions import Pattern, Restrictions, State

Access = Literal["hidden", "read", "write", "cache", "scratch"]
"""What an agent may do with a path.

Commands may write to a `cache` and to `scratch`, but the file tools only read them. What a command writes to `scratch`
is discarded when the command ends.
"""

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
    """The folder that holds the changes to `path`, which itself stays as it is. Under `scratch` it is only read."""
    is_pinned: bool = True
    """Whether the folders above a protected path must be kept from being renamed."""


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
        closed_ports: Sequence[int] = (),
    ) -> None:
        self.closed_ports = closed_ports
        """perdure's own ports on loopback, for a sandbox in which commands share the machine's loopback."""
        self.hosts = hosts
        """What `--allow-host` opens to commands that have no other network, each as HOST or HOST:PORT."""
        self.cwd, self.temp, self.network, self.confined = cwd, temp, network, confined
        everything = Rule(Path("/"), "read" if confined else "write")
        self._rules = {_spelling(rule.path): rule for rule in (everything, *rules)}
        self._deepest = max(map(len, self._rules))
        self.restrictions = Restrictions()
        """What the project's settings deny on top of the rules. A script's own commands have none."""

    def restricted(self, restrictions: Restrictions) -> "Bounds":
        bounds = copy.copy(self)
        bounds.restrictions = restrictions
        return bounds

    def with_rules(self, rules: Iterable[Rule]) -> "Bounds":
        """Returns these bounds with other rules."""
        network, hosts, ports = self.network, self.hosts, self.closed_ports
        return Bounds(
            self.cwd, self.temp, rules, network=network, confined=self.confined, hosts=hosts, closed_ports=ports
        )

    def denial(self, given: str, *, writing: bool) -> str | None:
        """Says why the restrictions deny a path, under the name that it is given by or the one that it leads to."""
        if not any(writing or pattern.hides for pattern in self.restrictions.patterns):
            return None
        real = self.resolve(given)
        is_folder = os.path.isdir(self.on_host(real))
        for path in dict.fromkeys((Path(os.path.normpath(self.cwd / os.path.expanduser(given))), real)):
            found = self.restrictions.covering(path, is_folder=is_folder)
            if found and (writing or found.hides):
                return found.reason
        return None

    def readable(self, files: Iterable[str]) -> list[str]:
        """Returns the absolute paths that the restrictions let an agent read. It is quicker than `denial` for many."""
        restrictions = self.restrictions
        if not any(pattern.hides for pattern in restrictions.patterns):
            return list(files)

        @cache
        def place(folder: str) -> tuple[Path, list[tuple[Pattern | None, State]]]:
            real = self.resolve(folder)
            return self.on_host(real), [restrictions.at(path) for path in {Path(folder), real}]

        def is_readable(file: str) -> bool:
            folder, name = os.path.split(file)
            host, states = place(folder)
            if os.path.islink(f"{host}/{name}"):
                return not self.denial(file, writing=False)
            found = (each for above, state in states for each in (above, restrictions.step(state, name, False)[0]))
            return not any(each and each.hides for each in found)

        return list(filter(is_readable, files))

    @property
    def rules(self) -> list[Rule]:
        """Returns the rules, outermost first."""
        return sorted(self._rules.values(), key=lambda rule: len(rule.path.parts))

    def rule_for(self, path: Path) -> Rule:
        parts = _spelling(path)[: self._deepest]
        return next(rule for depth in range(len(parts), 0, -1) if (rule := self._rules.get(parts[:depth])))

    def on_host(self, path: Path) -> Path:
        rule = self.rule_for(path)
        inside = path.parts[len(rule.path.parts) :]
        if rule.layer and layers.covers(rule.layer, inside):
            return layers.upper(rule.layer).joinpath(*inside)
        return path if rule.source is None else rule.source.joinpath(*inside)

    def for_writing(self, path: Path) -> Path:
        """Returns the host path to which a new version of the file goes."""
        rule = self.rule_for(path)
        if rule.layer:
            return layers.prepared(rule.layer, path.parts[len(rule.path.parts) :])
        return self.on_host(path)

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
        inner = [rule for rule in self.rules[1:] if rule.access in ("read", "hidden") and rule.is_pinned]
        outer = ((rule, self.rule_for(rule.path.parent)) for rule in inner)
        return [rule for rule, around in outer if around.access == "write" and not around.layer]
