"""Converts bounds to a profile for Seatbelt, the sandbox on macOS.

In a profile the last matching rule wins, but only among rules that name the same operation. A rule for `file-read-data`
beats any rule for `file-read*`. So every rule about paths names the same operations.
"""

import os
import tempfile
from pathlib import Path

from perdure.workspace.sandbox.bounds import Bounds

_OPENING = Path(__file__).with_name("seatbelt.sb").read_text()
_FOR_FILE_TOOLS = ("/dev", "/System/Volumes/Data", "/.vol")  # Seatbelt itself resolves these aliases


def arguments(bounds: Bounds) -> list[str]:
    """Returns the arguments for sandbox-exec. Paths are parameters, so that none can be read as part of the profile."""
    lines, paths = [_OPENING], []

    def parameter(path: Path) -> str:
        paths.append(path)
        return f'(param "P{len(paths)}")'

    # Apple's mktemp ignores TMPDIR, and uses the user's temporary folder
    user_temp = Path(os.path.realpath(tempfile.gettempdir()))
    lines.append(f"(allow file-write* (subpath {parameter(user_temp)}))")
    lines.append(f"(deny file-write* (prefix {parameter(user_temp / 'perdure-')}))")  # the engine's own
    for rule in bounds.rules[1:]:
        if str(rule.path) not in _FOR_FILE_TOOLS:
            below, may_write = f"(subpath {parameter(rule.path)})", rule.access in ("write", "cache")
            lines.append(f"({'deny' if rule.access == 'hidden' else 'allow'} file-read-data {below})")
            lines.append(f"({'allow' if may_write else 'deny'} file-write* {below})")
    for guarded in bounds.guarded_in_writable():  # renaming a parent folder would evade the rule
        lines += [f"(deny file-write-unlink (literal {parameter(folder)}))" for folder in guarded.path.parents]
    if not bounds.network:
        lines += _loopback_only(bounds, [f"(subpath {parameter(folder)})" for folder in (bounds.cwd, bounds.temp)])
    defined = [part for index, path in enumerate(paths, 1) for part in ("-D", f"P{index}={path}")]
    return [*defined, "-p", "\n".join(lines), "--"]


def _loopback_only(bounds: Bounds, own_folders: list[str]) -> list[str]:
    """Returns rules that let tests talk to their own servers, on loopback or on a socket in their own folders."""
    return [
        "(deny network*)",
        '(allow network-bind network-inbound (local ip "localhost:*"))',
        '(allow network-outbound (remote ip "localhost:*"))',
        *(f'(deny network-outbound (remote ip "localhost:{port:d}"))' for port in bounds.closed_ports),
        *(f"(allow network-bind network-inbound network-outbound {below})" for below in own_folders),
    ]
