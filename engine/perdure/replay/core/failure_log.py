"""Whether a run that returns is degraded."""


class FailureLog:
    """Calls are equal if they have the same key. A fault with no key can never be made good."""

    def __init__(self) -> None:
        self._last_failure: dict[str | None, int] = {}
        self._last_success: dict[str | None, int] = {}

    @property
    def remain(self) -> bool:
        """Whether something failed that no later equal call made good."""
        return any(key is None or self._last_success.get(key, 0) < last for key, last in self._last_failure.items())

    def note(self, key: str | None, number: int, status: str) -> None:
        if status in ("failed", "succeeded"):
            latest = self._last_failure if status == "failed" else self._last_success
            latest[key] = max(number, latest.get(key, 0))
