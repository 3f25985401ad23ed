"""Fingerprints all that a sandbox lets commands change, ignored files, git's own and private layers included."""

import hashlib
import os
import re
import stat
import time
from dataclasses import dataclass
from pathlib import Path

from perdure.workspace.sandbox import layers
from perdure.workspace.sandbox.background import BACKGROUND_ID
from perdure.workspace.sandbox.bounds import CAN_REMAP, Bounds

MOST_ENTRIES, MOST_SECONDS = 300_000, 5.0
# A file system's clock moves in ticks, and two writes within one tick leave the same stamp.
_FINE_TICK, _COARSE_TICK = 0.02, 2.0
_SECOND, _MOST_SKEW = 10**9, 300
# perdure's own copies of a command's output have new names, so no earlier call can have read them.
_OUTPUT = re.compile(rf"output-[0-9a-f]{{8}}\.txt|{BACKGROUND_ID.pattern}\.log")


@dataclass(frozen=True)
class Reach:
    """The paths on the host that commands can change."""

    roots: tuple[str, ...]
    covered: frozenset[str]
    """The paths inside those that another mount covers."""
    temp: str


@dataclass(frozen=True)
class Fingerprint:
    digest: bytes
    tick: float
    """How many seconds must pass before any write is sure to change the digest."""


def is_sealed(bounds: Bounds) -> bool:
    """Whether commands can affect nothing but files in known folders. On macOS they share the machine's loopback."""
    return CAN_REMAP and bounds.confined and not (bounds.network or bounds.hosts)


def reach_of(bounds: Bounds) -> Reach:
    roots = {
        rule: layers.upper(rule.layer) if rule.layer else rule.source or rule.path
        for rule in bounds.rules
        if rule.access in ("write", "cache")
    }
    covered = (
        roots[outer] / rule.path.relative_to(outer.path)
        for rule in bounds.rules[1:]
        if (outer := bounds.rule_for(rule.path.parent)) in roots and os.path.exists(rule.source or rule.path)
    )
    return Reach(tuple(map(str, roots.values())), frozenset(map(str, covered)), str(bounds.on_host(bounds.temp)))


def fingerprint(reach: Reach) -> Fingerprint | None:
    """Returns None if there is too much to look at, or if a change could go unseen. It reads no file's content.

    A file counts by its ctime, which no command can set back. A folder counts by its entries and not by its times, so
    a lock file that came and went is no change.
    """
    digest, tick, room = hashlib.sha256(), _FINE_TICK, MOST_ENTRIES
    deadline, recently = time.monotonic() + MOST_SECONDS, (time.time() - _MOST_SKEW) * _SECOND
    pending = [os.path.realpath(root) if os.path.islink(root) else root for root in reach.roots if Path(root).exists()]
    try:
        while pending:
            status = os.lstat(path := pending.pop())
            facts: tuple[int, ...] = status.st_ino, status.st_mode, status.st_uid, status.st_gid
            if stat.S_ISSOCK(status.st_mode) or time.monotonic() > deadline:  # a socket leads to another program
                return None
            if stat.S_ISDIR(status.st_mode) and os.access(path, os.X_OK):
                if (room := room - len(names := os.listdir(path))) < 0:
                    return None
                inside = (f"{path}/{name}" for name in names if not (path == reach.temp and _OUTPUT.fullmatch(name)))
                pending += sorted(each for each in inside if each not in reach.covered)
            else:  # to get into a closed folder, a command would have to change its mode
                facts += status.st_size, status.st_mtime_ns, status.st_ctime_ns
                if status.st_ctime_ns % _SECOND == 0 and status.st_ctime_ns > recently:
                    tick = _COARSE_TICK
            digest.update(os.fsencode(f"{path}\0{facts}"))
    except OSError:
        return None
    return Fingerprint(digest.digest(), tick)
