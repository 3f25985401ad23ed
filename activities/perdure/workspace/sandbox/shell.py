"""Runs commands in the sandbox."""

import asyncio
import copy
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial

from perdure.workspace.sandbox.background import Background, Log
from perdure.workspace.sandbox.bounds import Bounds, Rule
from perdure.workspace.sandbox.git_guard import GitGuard
from perdure.workspace.sandbox.launcher import Sandbox
from perdure.workspace.sandbox.network import Network, private_network
from perdure.workspace.sandbox.process import Finished, Process, run_process, started
from perdure.workspace.sandbox.program import no_sandbox

_MAX_NOTES = 20
_MAX_BACKGROUND = 16
_REHEARSAL_SECONDS = 60

BeforeCommand = Callable[[Bounds, Callable[[], Awaitable[object]]], Awaitable[None]]
"""A step before each command. It is given the bounds, and a function that runs an empty command within them."""


@dataclass(frozen=True)
class _Launch:
    argv: Sequence[str]
    env: Mapping[str, str]
    pass_fds: Sequence[int]


class Shell:
    """Runs one agent's commands. It needs closing only if `start` has been used."""

    def __init__(
        self,
        sandbox: Sandbox | None,
        bounds: Bounds,
        env: Mapping[str, str],
        guard: GitGuard | None = None,
        before_command: BeforeCommand | None = None,
    ) -> None:
        if bounds.confined and sandbox is None:
            raise no_sandbox("none was set up.")
        self.bounds, self._env = bounds, env
        self._sandbox = sandbox if bounds.confined or len(bounds.rules) > 1 else None
        self._guard, self._before_command = guard, before_command
        self._is_offline = bounds.confined and not bounds.network
        self.background: dict[str, Background] = {}
        """The commands that `start` has started, by id."""
        self._shared_network: Network | None = None
        self._until_closed = AsyncExitStack()

    def extended(self, rules: Sequence[Rule], variables: Mapping[str, str]) -> "Shell":
        """Returns this shell with further rules and variables, for one `run`. It needs no closing."""
        shell, own = copy.copy(self), self.bounds
        shell._env = {**self._env, **variables}
        if rules and own.confined:
            shell.bounds = own.with_rules([*rules, *own.rules]).restricted(own.restrictions)
        return shell

    async def run(self, argv: Sequence[str], *, timeout: float, keep: int, stdin: bytes = b"") -> Finished:
        await self._prepare()
        return await self._run(argv, timeout=timeout, keep=keep, stdin=stdin)

    async def _prepare(self) -> None:
        if self._before_command:
            await self._before_command(self.bounds, partial(self._run, ["true"], timeout=_REHEARSAL_SECONDS, keep=100))

    async def _run(self, argv: Sequence[str], *, timeout: float, keep: int, stdin: bytes = b"") -> Finished:
        notes: dict[str, None] = {}

        def tell(note: str) -> None:
            if len(notes) < _MAX_NOTES:
                notes[note] = None

        cwd = self.bounds.on_host(self.bounds.cwd)
        try:
            async with self._launch(argv, tell) as launch:
                finished = await run_process(
                    launch.argv,
                    cwd=cwd,
                    env=launch.env,
                    timeout=timeout,
                    keep=keep,
                    pass_fds=launch.pass_fds,
                    stdin=stdin,
                )
        finally:
            undone = await self._sweep()
        return replace(finished, stderr="\n".join([finished.stderr, *notes, *undone]))

    async def start(self, argv: Sequence[str]) -> Background:
        """Starts a command that lasts until it exits, is stopped or the shell is closed. Later commands can reach it."""
        running = [each.id for each in self.background.values() if each.is_running]
        if len(running) >= _MAX_BACKGROUND:
            raise ValueError(f"{len(running)} background commands are running. Stop one of {', '.join(running)}")
        await self._prepare()
        if self._sandbox and self._is_offline and self._shared_network is None:
            opening = private_network(self._sandbox, self.bounds.hosts)
            self._shared_network = await self._until_closed.enter_async_context(opening)
        command = Background(self.bounds, partial(self._started, argv))
        self.background[command.id] = command
        await command.wait_until_started()
        return command

    async def aclose(self) -> None:
        """Ends the background commands, and the network that they shared."""
        async with self._until_closed:
            self._shared_network = None
            await asyncio.shield(asyncio.gather(*(command.stop() for command in self.background.values())))

    @asynccontextmanager
    async def _started(self, argv: Sequence[str], log: Log) -> AsyncIterator[Process]:
        cwd = self.bounds.on_host(self.bounds.cwd)
        try:
            async with (
                self._launch(argv, log.note) as launch,
                started(launch.argv, cwd=cwd, env=launch.env, sinks=[log.write], pass_fds=launch.pass_fds) as process,
            ):
                yield process
        finally:
            for note in await self._sweep():
                log.note(note)

    @asynccontextmanager
    async def _launch(self, argv: Sequence[str], tell: Callable[[str], None]) -> AsyncIterator[_Launch]:
        """Yields how to start a command within the bounds. `tell` hears of the connections that it could not make."""
        async with AsyncExitStack() as stack:
            network = self._shared_network or Network()
            if self._sandbox and self._is_offline and self.bounds.hosts and self._shared_network is None:
                network = await stack.enter_async_context(private_network(self._sandbox, self.bounds.hosts))
            stack.enter_context(network.watched(tell))
            namespace = network.namespace
            if self._sandbox:
                argv = stack.enter_context(self._sandbox.wrapped(self.bounds, argv, share_network=bool(namespace)))
            env = {**network.defaults, **self._env, **network.overrides}
            yield (
                _Launch(namespace.entering(argv), env, [namespace.descriptor]) if namespace else _Launch(argv, env, [])
            )

    async def _sweep(self) -> list[str]:
        return await asyncio.to_thread(self._guard.sweep) if self._guard else []
