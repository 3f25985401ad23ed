"""The activities and task queues that `--allow-activity` opens to a script."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

_OWN_PREFIX = "perdure."
_SERVER_QUEUES = ("/_sys/", "temporal-sys-")
_MOST_BYTES = 255


def fault_in(name: str, queue: str | None) -> str | None:
    """Says why Temporal or perdure would not take this activity or task queue, or patterns for them."""
    for what, text in (("activity's name", name), ("task queue", queue)):
        if text is not None and not (
            text.isprintable() and text == text.strip() and 0 < len(text.encode()) <= _MOST_BYTES
        ):
            return f"the {what} must be 1 to {_MOST_BYTES} bytes of printable text, with no space at either end"
    if name.startswith(_OWN_PREFIX):
        return f"names that begin with {_OWN_PREFIX!r} are perdure's own"
    if queue and queue.startswith(_SERVER_QUEUES):
        return "that task queue is Temporal's own"
    return None


def split_grant(grant: str) -> tuple[str, str]:
    """Returns the two patterns of NAME[@QUEUE]. A name alone is granted on every queue."""
    name, at, queue = grant.partition("@")
    return name, queue if at else "*"


def is_granted(name: str, queue: str | None, grants: Iterable[str]) -> bool:
    """Whether a grant covers this activity. None is a queue that has no known name, which only `*` covers.

    It compares patterns too, since nothing but a `*` matches a `*`.
    """
    return any(_matches(name, names) and _matches(queue or "*", queues) for names, queues in map(split_grant, grants))


def _matches(text: str, pattern: str) -> bool:
    return fnmatchcase(text, pattern.replace("[", "[[]").replace("?", "[?]"))
