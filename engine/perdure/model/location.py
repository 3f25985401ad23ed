"""Where a run's workflow lives. Several Temporals can share one store, and each knows only its own runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RunLocation:
    address: str
    namespace: str
    namespace_id: str | None
    """The id that identifies the namespace at any address, or None if the worker was not allowed to ask for it."""
    local_home: str | None = None
    """The home, as HOST:PATH, if the Temporal is that home's local server."""
    task_queue: str | None = None

    def __str__(self) -> str:
        if self.local_home:
            return f"the local Temporal of the home {self.local_home}"
        return f"the namespace {self.namespace} of the Temporal at {self.address}"
