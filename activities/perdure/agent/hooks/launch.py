"""Starts a hook in an agent's sandbox, with the right copy of its scripts in sight."""

import os
import secrets
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from perdure.agent.hooks.scripts import variables_of, with_scripts_moved
from perdure.common.text import well_formed
from perdure.common.values import JsonObject, digest, readable_json
from perdure.model.project import Hook
from perdure.workspace.git.repository import is_plain
from perdure.workspace.git.snapshots import files_at
from perdure.workspace.run_workspace import RunWorkspace
from perdure.workspace.sandbox.bounds import Bounds, Rule
from perdure.workspace.sandbox.policy import masking_rules
from perdure.workspace.sandbox.process import Finished
from perdure.workspace.sandbox.shell import Shell

_KEPT_BYTES = 16 << 20
_IN_FOLDER = ("sh", "-c", 'cd -- "$CLAUDE_PROJECT_DIR" || exit 1; exec "$@"', "sh")


@dataclass(frozen=True)
class Launch:
    argv: list[str]
    variables: dict[str, str]
    rules: list[Rule]
    timeout: float

    async def run(self, shell: Shell, given: JsonObject) -> Finished:
        stdin = well_formed(readable_json(given)).encode() + b"\n"
        extended = shell.extended(self.rules, self.variables)
        return await extended.run(self.argv, timeout=self.timeout, keep=_KEPT_BYTES, stdin=stdin)


class Launcher:
    """Prepares the hooks of one run. Its methods block."""

    def __init__(self, workspace: RunWorkspace) -> None:
        self._workspace, self._plan = workspace, workspace.plan
        self._root = Path(self._plan.checkout.root if self._plan.checkout else self._plan.options.workspace)
        self._copies = workspace.paths.caches / self._plan.chain / "hooks" / digest(self._plan.key)[:12]
        self._copying = threading.Lock()

    def launch(self, hook: Hook, bounds: Bounds) -> Launch:
        moved = with_scripts_moved(hook, self._root, lambda script: self._copy_of(script, bounds))
        plugin = Path(hook.plugin_root) if hook.plugin_root else None
        copied = plugin and self._copy_of(plugin, bounds)
        rules = [Rule(self._copies, "read")] if copied or moved != hook else []
        rules += [Rule(path, "read") for path in (Path.home() / ".claude", plugin) if path and _is_masked(path, bounds)]
        plugin_root = str(copied or self.as_seen(plugin, bounds)) if plugin else None
        seen = replace(moved, folder=str(self.as_seen(Path(hook.folder), bounds)), plugin_root=plugin_root)
        variables = variables_of(seen) | ({"CLAUDE_PLUGIN_DATA": str(bounds.temp)} if plugin else {})
        argv = [seen.command, *(seen.args or ())]
        for name, value in variables.items() if seen.args is not None else ():
            argv = [word.replace(f"${{{name}}}", value) for word in argv]
        return Launch(
            [*_IN_FOLDER, *(["bash", "-c"] if seen.args is None else []), *argv], variables, rules, hook.timeout
        )

    def as_seen(self, path: Path, bounds: Bounds) -> Path:
        """Returns a path of the checkout as the agent sees it. Only Linux shows a worktree at the checkout's path."""
        if not path.is_relative_to(self._root):
            return path
        return Path(os.path.normpath(bounds.cwd / os.path.relpath(path, self._plan.options.workspace)))

    def _copy_of(self, path: Path, bounds: Bounds) -> Path | None:
        """Returns the commit's copy under --config-ref, and the checkout's if the agent's worktree lacks the path."""
        if not path.is_relative_to(self._root):
            return None
        if commit := self._plan.config_commit:

            def check_out(to: Path) -> None:
                with files_at(self._workspace.repository, commit) as files:
                    shutil.copytree(files, to, symlinks=True)

            return self._made(commit, check_out) / path.relative_to(self._root)
        if not (path.exists() and is_plain(path)) or os.path.lexists(bounds.on_host(self.as_seen(path, bounds))):
            return None

        def copy(to: Path) -> None:
            # A script may need the files beside it.
            source = path if path.is_dir() or path.parent == self._root else path.parent
            (target := to / source.relative_to(self._root)).parent.mkdir(parents=True)
            shutil.copytree(source, target, symlinks=True) if source.is_dir() else shutil.copy2(source, target)

        return self._made(digest(str(path))[:12], copy) / path.relative_to(self._root)

    def _made(self, name: str, fill: Callable[[Path], None]) -> Path:
        with self._copying:
            if not (folder := self._copies / name).exists():
                fill(draft := self._copies / f".{secrets.token_hex(6)}")
                with suppress(OSError):  # another worker came first
                    draft.rename(folder)
        return folder


def _is_masked(path: Path, bounds: Bounds) -> bool:
    """Whether a folder is out of sight only because the sandbox has its own temporary folders."""
    masks = {bounds.temp, *(rule.path for rule in masking_rules())} - {path}
    return path.is_dir() and is_plain(path) and bounds.rule_for(path).path in masks
