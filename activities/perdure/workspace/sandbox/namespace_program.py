"""The two steps with a network namespace that need a process of their own. namespace.py runs this file's text.

It starts before each command that shares a namespace, so it imports as little as it can.
"""

import os
import sys

_NS_GET_USERNS = 0xB701


def export(channel: str, *addresses: str) -> None:
    """Sends the worker this process's network namespace, and a socket that listens in it for each HOST:PORT."""
    import socket

    with socket.socket(fileno=int(channel)) as worker:
        socket.send_fds(worker, [b"namespace"], [os.open("/proc/self/ns/net", os.O_RDONLY)])
        for address in addresses:
            host, _, port = address.rpartition(":")
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            with socket.create_server((host, int(port)), family=family) as listener:
                socket.send_fds(worker, [b"listener"], [listener.fileno()])


def enter(descriptor: str, *argv: str) -> None:
    """Joins a network namespace, and becomes the command."""
    import ctypes
    import fcntl
    import signal

    network, libc = int(descriptor), ctypes.CDLL(None, use_errno=True)
    owner = fcntl.ioctl(network, _NS_GET_USERNS)
    # Joining the user namespace that owns the network gives an ordinary user the right to join the network.
    for namespace in (
        (network,) if os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")) else (owner, network)
    ):
        if libc.setns(namespace, 0):
            sys.exit(f"The command could not join its network: {os.strerror(ctypes.get_errno())}.")
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    # Python ignores these signals and may set LC_CTYPE, and the command must inherit neither change.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    with open("/proc/self/environ", "rb") as file:
        variables = dict(entry.split(b"=", 1) for entry in file.read().split(b"\0") if entry)
    os.execve(argv[0], argv, variables)


if __name__ == "__main__":
    (export if sys.argv[1] == "export" else enter)(*sys.argv[2:])
