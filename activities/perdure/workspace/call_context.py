"""What one call's commands and tools are given when it starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from perdure.workspace.sandbox.shell import Sandbox


@dataclass(frozen=True)
class CallContext:
    """Made anew for each call, because `unpause` may hand the worker new variables in the middle of a run."""

    sandbox: Sandbox | None
    ripgrep: Path
    granted: Mapping[str, str]
    """The values of the variables that `--env` names."""
    logins: tuple[Path, ...] = ()
    """The caller's login folders, which are hidden from agents."""
