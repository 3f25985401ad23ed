"""Where a run's workflow lives. Several Temporals can share one store, and each knows only its own runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RunLocation:
    address: str
    namespace: str
    namespace_id: str | None
    """This identifies the namespace under any address. It is None if the worker was not allowed to ask for it."""
    local_home: str | None = None
    """For the local server of a home, that home as HOST:PATH."""

    def __str__(self) -> str:
        if self.local_home:
            return f"the local Temporal of the home {self.local_home}"
        return f"the namespace {self.namespace} of the Temporal at {self.address}"
