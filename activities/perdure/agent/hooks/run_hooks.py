"""What the hooks of a run's agents share on one worker."""

import os

from perdure.agent.hooks.agent_hooks import AgentHooks
from perdure.agent.hooks.launch import Launcher
from perdure.model.calls import AgentTask
from perdure.model.entries import Opening
from perdure.store.record import CallRecord
from perdure.workspace.run_workspace import RunWorkspace
from perdure.workspace.sandbox.shell import Shell


class RunHooks:
    def __init__(self, workspace: RunWorkspace) -> None:
        self._plan, self._launcher = workspace.plan, Launcher(workspace)
        self._first_warnings: dict[tuple[str, str], str] = {}

    def of(self, task: AgentTask, opening: Opening, shell: Shell, record: CallRecord) -> AgentHooks | None:
        """Returns an agent's hooks, or None if it has none."""
        if not (hooks := (*self._plan.hooks, *self._plan.agent_types[task.agent_type].hooks)):
            return None
        common_input = {
            "session_id": self._plan.chain,
            "transcript_path": os.devnull,  # the transcript is in the store, which the sandbox hides
            "cwd": str(shell.bounds.cwd),
            "permission_mode": "dontAsk",
            "agent_id": opening.id,
            "agent_type": task.agent_type,
        }
        return AgentHooks(hooks, shell, record, self._launcher, common_input, self._first_warnings)
