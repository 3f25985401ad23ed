"""What a plan records of the set-up that a project has made for its agents."""

from dataclasses import dataclass
from typing import Literal, get_args

ProjectSettings = Literal["none", "permissions", "all"]
PROJECT_SETTINGS: tuple[ProjectSettings, ...] = get_args(ProjectSettings)
HookEvent = Literal["PreToolUse", "PostToolUse"]
HOOK_EVENTS: tuple[HookEvent, ...] = get_args(HookEvent)


@dataclass(frozen=True)
class DenyRule:
    """An entry of `permissions.deny` or `permissions.ask`, such as `Read(./.env)`."""

    tool: str
    scope: str | None
    """What is between the brackets, or None if the rule covers the whole tool."""
    source: str
    """The settings file that holds the rule."""
    base: str
    """The folder to which a path that begins with one slash is relative."""

    def __str__(self) -> str:
        return self.tool if self.scope is None else f"{self.tool}({self.scope})"


@dataclass(frozen=True)
class Hook:
    """A command that runs before or after a tool."""

    event: HookEvent
    matcher: str
    command: str
    source: str
    """The file that defines the hook."""
    folder: str = ""
    """The project's folder, in which the hook runs."""
    args: tuple[str, ...] | None = None
    """If there are any, `command` is a program and no shell reads it."""
    condition: str | None = None
    """The hook's `if`: a rule, such as `Bash(git *)`, that a call must match."""
    timeout: float = 600
    plugin_root: str | None = None


@dataclass(frozen=True)
class Plugin:
    name: str
    root: str
    workflows: tuple[str, ...] = ("workflows",)
    """The files and folders that hold its workflows, relative to `root`."""
    is_direct: bool = False
    """Whether --plugin-dir names it or a script lies in it. Plain names then find its agents and workflows too."""


@dataclass(frozen=True)
class ScopedInstructions:
    """Instructions that an agent is given when it first touches a file that matches one of the globs."""

    path: str
    globs: tuple[str, ...]
    """Each is relative to `base`. With none, every file below `base` matches."""
    base: str
    text: str
