"""The worker: perdure's workflows and activities on a Temporal task queue."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from perdure.worker.plugin import PerdurePlugin

__all__ = ["PerdurePlugin"]


def __getattr__(name: str) -> object:
    """Imports the plugin lazily, because it brings in two SDKs that a simulation does not need."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from perdure.worker.plugin import PerdurePlugin

    return PerdurePlugin
