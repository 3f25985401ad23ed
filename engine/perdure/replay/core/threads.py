"""Threads: series of agent calls in which each continues the conversation of the one before it."""

import msgspec

from perdure.common.values import digest
from perdure.model.calls import AgentTask, CallFailed, CallId


class Threads:
    def __init__(self) -> None:
        self._last: dict[str, tuple[str, CallId]] = {}
        """The identity of each thread's last call that succeeded, and where its transcript is stored."""
        self._open: set[str] = set()

    def continued(self, thread: str, task: AgentTask, key: str) -> tuple[AgentTask, str]:
        """Returns the task and key of a thread's next call. Raises CallFailed if the thread has an open call."""
        if thread in self._open:
            raise CallFailed("thread_busy", f"The thread {thread[:200]!r} has an open call. Await it first.")
        if thread not in self._last:
            return task, key
        identity, source = self._last[thread]
        return msgspec.structs.replace(task, follows=source), digest((key, "follows", identity))

    def open(self, thread: str) -> None:
        self._open.add(thread)

    def close(self, thread: str) -> None:
        self._open.discard(thread)

    def extend(self, thread: str, identity: str, source: CallId) -> None:
        self._last[thread] = identity, source
