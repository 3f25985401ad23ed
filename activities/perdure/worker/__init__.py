"""The worker: perdure's workflows and activities on a Temporal task queue."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from perdure.worker.plugin import PerdurePlugin

__all__ = ["PerdurePlugin"]


def __getattr__(name: str) -> object:
    """The plugin brings in two SDKs, which a rehearsal has no use for."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from perdure.worker.plugin import PerdurePlugin

    return PerdurePlugin
