"""Decides whether a run whose script returned is degraded."""


class FailureLog:
    """Tracks failures by call key. A later success with the same key makes up for one; a failure with no key stays."""

    def __init__(self) -> None:
        self._last_failure: dict[str | None, int] = {}
        self._last_success: dict[str | None, int] = {}

    @property
    def remain(self) -> bool:
        """Whether any failure has no later successful call with the same key."""
        return any(key is None or self._last_success.get(key, 0) < last for key, last in self._last_failure.items())

    def note(self, key: str | None, number: int, status: str) -> None:
        if status in ("failed", "succeeded"):
            latest = self._last_failure if status == "failed" else self._last_success
            latest[key] = max(number, latest.get(key, 0))
