"""A private network on Linux, which several sandboxed commands can share.

Bubblewrap makes the namespace and exits. Only the worker's descriptor keeps it alive, so there is no process to look
after, and nothing is left when the worker dies.
"""

import os
import socket
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from perdure.model.hosts import Endpoint
from perdure.workspace.sandbox.process import run_process

# Both are read once, because the program runs outside the sandbox and perdure may be installed in a workspace.
_SOURCE = Path(__file__).with_name("namespace_program.py").read_text()
_PROGRAM = (os.path.realpath(sys.executable), "-I", "-S", "-c", _SOURCE)
_NEW_NETWORK = ("--unshare-user-try", "--unshare-net", "--cap-add", "CAP_NET_BIND_SERVICE", "--dev-bind", "/", "/")
_START_SECONDS = 60
_DESCRIPTOR_BYTES = 4


@dataclass(frozen=True)
class Namespace:
    descriptor: int
    listeners: list[socket.socket]
    """Sockets of the worker's that accept connections from inside the namespace."""

    def entering(self, argv: Sequence[str]) -> list[str]:
        """Returns the command line that runs `argv` in the namespace. It must inherit `descriptor`."""
        return [*_PROGRAM, "enter", str(self.descriptor), *argv]


@asynccontextmanager
async def new_namespace(bubblewrap: Path, addresses: Sequence[Endpoint]) -> AsyncIterator[Namespace]:
    """Yields a network that has only loopback, with a listener at each address. Raises OSError if it cannot."""
    with ExitStack() as stack:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with ours, theirs:
            export = ("export", str(theirs.fileno()), *(f"{each.host}:{each.port}" for each in addresses))
            argv = [str(bubblewrap), *_NEW_NETWORK, "--", *_PROGRAM, *export]
            made = await run_process(
                argv, cwd=Path("/"), env={}, timeout=_START_SECONDS, keep=2000, pass_fds=[theirs.fileno()]
            )
            if made.exit_code:
                cause = made.stderr.strip().rpartition("\n")[2] or f"bubblewrap exited with {made.exit_code}"
                raise OSError(0, f"The commands' private network could not be made: {cause}")
            stack.callback(os.close, descriptor := _received(ours))
            listeners = [stack.enter_context(socket.socket(fileno=_received(ours))) for _ in addresses]
        yield Namespace(descriptor, listeners)


def _received(channel: socket.socket) -> int:
    # socket.recv_fds ignores its flags, and without close-on-exec every other agent's commands would inherit this.
    flags = socket.MSG_DONTWAIT | socket.MSG_CMSG_CLOEXEC
    _, attached, _, _ = channel.recvmsg(64, socket.CMSG_SPACE(_DESCRIPTOR_BYTES), flags)
    if not attached:
        raise OSError(0, "The worker has too many open files. Raise its limit with ulimit -n")
    return int.from_bytes(attached[0][2], sys.byteorder)
