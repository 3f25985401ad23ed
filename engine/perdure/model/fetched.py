"""The result of `perdure fetch`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fetched:
    """What `RunHandle.fetch` has brought, as maps from names to commits."""

    branches: dict[str, str]
    refs: dict[str, str]
    """The rest of the work, such as unmerged worktrees and uncommitted changes."""
    warnings: list[str]
