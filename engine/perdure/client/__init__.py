"""Starts and follows runs from Python. The command line is a thin layer on this."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from perdure.client.exports import *  # noqa: F403
else:
    # They are imported on first use, so that `perdure run` can start its run before it loads the rest.
    def __getattr__(name: str) -> object:
        if name == "__all__" or name[:1].isupper():
            return getattr(import_module("perdure.client.exports"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*globals(), *__getattr__("__all__")]
