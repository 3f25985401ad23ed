"""The operating system's sandbox program, and the command line that starts a command in it."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from perdure.workspace.sandbox import bubblewrap, seatbelt
from perdure.workspace.sandbox.bounds import Bounds


@dataclass(frozen=True)
class Sandbox:
    program: Path
    has_overlays: bool = False
    around: Callable[[Bounds, Sequence[str]], AbstractContextManager[tuple[Bounds, Sequence[str]]]] | None = None
    """Narrows the bounds for one command, and may wrap the command."""

    @contextmanager
    def wrapped(self, bounds: Bounds, argv: Sequence[str], *, share_network: bool = False) -> Iterator[list[str]]:
        """Yields the command line that runs `argv` within the bounds. Leave the block only when the command has ended.

        With `share_network`, the command stays in the network namespace in which it is started.
        """
        with ExitStack() as cleanup:
            if self.around:
                bounds, argv = cleanup.enter_context(self.around(bounds, argv))
            if sys.platform == "darwin":
                yield [str(self.program), *seatbelt.arguments(bounds), *argv]
            else:
                given = bubblewrap.arguments(
                    bounds, cleanup, has_overlays=self.has_overlays, share_network=share_network
                )
                yield [str(self.program), *given, *argv]
