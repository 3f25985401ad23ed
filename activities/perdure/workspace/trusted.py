"""Trusted commands, which alone get what `--trusted-network` and `--trusted-env` grant. Agents have no hand in them."""

import secrets
from functools import cached_property

from perdure.common.threads import in_thread
from perdure.common.values import JsonObject
from perdure.model.calls import Argv, CallHeld, Hold
from perdure.workspace.call_context import CallContext
from perdure.workspace.commands import run_command
from perdure.workspace.git.trees import remove_folder
from perdure.workspace.git.trusted_folder import Remote, TrustedFolder, remotes_of
from perdure.workspace.run_workspace import RunWorkspace
from perdure.workspace.sandbox.shell import Shell
from perdure.workspace.trusted_policy import trusted_bounds, trusted_environment


class TrustedCommands:
    def __init__(self, workspace: RunWorkspace) -> None:
        self._workspace, self._plan = workspace, workspace.plan

    @cached_property
    def remotes(self) -> list[Remote]:
        has_ssh = self._plan.options.permissions == "full-access"
        return remotes_of(self._workspace.repository, has_ssh=has_ssh) if self._plan.checkout else []

    def check_variables(self, context: CallContext, controls_version: int) -> None:
        """Pauses the run if the worker lacks a variable, as it may after the local services have restarted."""
        for name in set(self._plan.options.trusted_env) - context.trusted.keys():
            message = f"--trusted-env {name} has no value on the worker. Export it, and then unpause the run."
            raise CallHeld(Hold("credentials", message, controls_version))

    async def run(self, argv: Argv, timeout: float, context: CallContext) -> JsonObject:
        workspace = self._workspace
        folder = workspace.trees_folder / f".trusted-{secrets.token_hex(6)}"

        def prepare() -> tuple[TrustedFolder | None, Shell]:
            repository = workspace.repository if self._plan.checkout else None
            remotes = {path for remote in self.remotes for path in remote.folders}
            bounds = trusted_bounds(self._plan, workspace.paths, repository, folder, remotes, context)
            shell = Shell(context.sandbox, bounds, trusted_environment(self._plan, repository, bounds, context))
            return TrustedFolder(repository, bounds.cwd, self.remotes) if repository else None, shell

        try:
            git_folder, shell = await in_thread(prepare)
            result = await run_command(shell, argv, timeout)
            if git_folder:
                await in_thread(git_folder.update_checkout)
        finally:
            await in_thread(remove_folder, folder)
        return result
