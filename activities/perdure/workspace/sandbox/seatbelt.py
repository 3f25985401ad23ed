"""Converts bounds to a profile for Seatbelt, the sandbox on macOS. In a profile, the last matching rule wins."""

from pathlib import Path

from perdure.workspace.sandbox.bounds import Bounds

_OPENING = Path(__file__).with_name("seatbelt.sb").read_text()
_FOR_FILE_TOOLS = ("/dev", "/System/Volumes/Data", "/.vol")  # Seatbelt itself resolves these aliases
_VERDICTS = {
    "hidden": "(deny file-read-data file-write* (subpath {}))",
    "read": "(allow file-read* (subpath {0})) (deny file-write* (subpath {0}))",
    "scratch": "(allow file-read* (subpath {0})) (deny file-write* (subpath {0}))",
    "write": "(allow file-read* file-write* (subpath {}))",
}


def arguments(bounds: Bounds) -> list[str]:
    """Returns the arguments for sandbox-exec. Paths are parameters, so that none can be read as part of the profile."""
    lines, paths = [_OPENING, "" if bounds.network else "(deny network*)"], []

    def parameter(path: Path) -> str:
        paths.append(path)
        return f'(param "P{len(paths)}")'

    lines += [
        _VERDICTS[rule.access].format(parameter(rule.path))
        for rule in bounds.rules[1:]
        if str(rule.path) not in _FOR_FILE_TOOLS
    ]
    for guarded in bounds.guarded_in_writable():  # renaming a parent folder would evade the rule
        lines += [f"(deny file-write-unlink (literal {parameter(folder)}))" for folder in guarded.path.parents]
    defined = [part for index, path in enumerate(paths, 1) for part in ("-D", f"P{index}={path}")]
    return [*defined, "-p", "\n".join(lines), "--"]
