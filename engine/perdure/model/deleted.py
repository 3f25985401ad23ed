"""What deleting runs has done."""

from dataclasses import dataclass, field


@dataclass
class Deleted:
    runs: list[str] = field(default_factory=list)
    """The ids of the runs."""
    warnings: list[str] = field(default_factory=list)
    """What has been left, and why."""
