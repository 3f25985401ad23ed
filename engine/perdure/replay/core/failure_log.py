"""Decides whether a run whose script returned is degraded."""

from dataclasses import dataclass, field


@dataclass
class FailureLog:
    """Tracks failures by call key. A later success with the same key makes up for one; a failure with no key stays."""

    last_failure: dict[str, int] = field(default_factory=dict)
    last_success: dict[str, int] = field(default_factory=dict)

    @property
    def remain(self) -> bool:
        return bool(self.remaining().last_failure)

    def remaining(self) -> "FailureLog":
        """Returns the failures that have no later successful call with the same key."""
        failures = self.last_failure.items()
        return FailureLog({key: last for key, last in failures if not key or self.last_success.get(key, 0) < last})

    def note(self, key: str | None, number: int, status: str) -> None:
        if status in ("failed", "succeeded"):
            latest = self.last_failure if status == "failed" else self.last_success
            latest[key or ""] = max(number, latest.get(key or "", 0))
