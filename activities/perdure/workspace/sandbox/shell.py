"""Runs commands in the sandbox."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace

from perdure.workspace.sandbox.bounds import Bounds
from perdure.workspace.sandbox.git_guard import GitGuard
from perdure.workspace.sandbox.launcher import Sandbox, no_sandbox
from perdure.workspace.sandbox.process import Finished, run_process


class Shell:
    """Runs one agent's commands."""

    def __init__(
        self, sandbox: Sandbox | None, bounds: Bounds, env: Mapping[str, str], guard: GitGuard | None = None
    ) -> None:
        if bounds.confined and sandbox is None:
            raise no_sandbox("none was set up.")
        self.bounds, self._env = bounds, env
        self._sandbox = sandbox if bounds.confined or len(bounds.rules) > 1 else None
        self._guard = guard

    async def run(self, argv: Sequence[str], *, timeout: float, keep: int) -> Finished:
        wrapping = self._sandbox.wrapped(self.bounds, argv) if self._sandbox else nullcontext(argv)
        cwd = self.bounds.on_host(self.bounds.cwd)
        try:
            with wrapping as wrapped:
                finished = await run_process(wrapped, cwd=cwd, env=self._env, timeout=timeout, keep=keep)
        finally:
            notes = await asyncio.to_thread(self._guard.sweep) if self._guard else []
        return replace(finished, stderr="\n".join([finished.stderr, *notes]))
