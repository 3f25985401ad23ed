"""What a workflow needs of the store. Its worker provides this as an extern function.

Nothing here can change a replay. A blob is named by its content, so it may be read or written any number of times. Only
a query reads anything else.
"""

from collections.abc import Mapping
from typing import Protocol

from temporalio import workflow

from perdure.model.calls import Usage

EXTERN_NAME = "perdure.store"


class StoreAccess(Protocol):
    """Each method blocks its thread. If one raises, the workflow task fails and is retried."""

    def blob(self, digest: str) -> bytes: ...

    def keep(self, data: bytes, run_key: str) -> None:
        """Stores a blob for a run."""

    def open_usage(self, run_key: str) -> Mapping[int, Usage] | None:
        """Returns what a run's open calls have spent, or None if the store is out of reach."""


def store_access() -> StoreAccess:
    access: StoreAccess = workflow.extern_functions()[EXTERN_NAME]()
    return access
