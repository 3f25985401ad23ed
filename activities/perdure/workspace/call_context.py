"""What one call's commands and tools are given when it starts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from perdure.workspace.sandbox.launcher import Sandbox
from perdure.workspace.sandbox.shell import BeforeCommand


@dataclass(frozen=True)
class CallContext:
    """A call's sandbox and variables. It is built per call, because `unpause` may bring new variables during a run."""

    sandbox: Sandbox | None
    ripgrep: Path
    granted: Mapping[str, str]
    """The values of the variables that `--env` names."""
    logins: tuple[Path, ...] = ()
    """The caller's login folders, which are hidden from agents."""
    closed_ports: tuple[int, ...] = ()
    """The ports of Temporal and the store, which commands may not reach without `--network`."""
    trusted: Mapping[str, str] = field(default_factory=dict)
    """The values of the variables that `--trusted-env` names."""
    before_command: BeforeCommand | None = None
    """Set if the call's changes to files are being watched."""
