"""What is holding the local services up. They wait and retry by themselves, and say why only in their logs."""

import json
import os
import time
from contextlib import suppress

from perdure.common.text import one_line
from perdure.common.values import JsonObject
from perdure.local.home import Home
from perdure.store.disk import full_disk
from perdure.store.sqlite import DAMAGED, LOCKED

# Longer than any pause between two tries, so that a fault which lasts is always among the recent lines.
_RECENT_SECONDS = 15
_TAIL_BYTES = 16_000


def trouble_in(home: Home) -> str | None:
    """With its remedy. It reads only files, and little of them."""
    return full_disk(home.path) or _with_temporals_file(home) or _with_the_store(home) or _with_a_service(home)


def _with_temporals_file(home: Home) -> str | None:
    said, path = _last_line(home, "server"), home.temporal_file
    if LOCKED in said:
        return f"Temporal's database, {path}, is locked. Close the other program that is writing to it."
    if any(words in said for words in DAMAGED):
        return (
            f"Temporal's database, {path}, is damaged. The store still has every run's work. After perdure down, move "
            "the file aside with its -wal and -shm files. Then perdure resume each open run, and add any schedules again."
        )
    return None


def _with_the_store(home: Home) -> str | None:
    event = _last_event(home, "worker")
    return str(event["cause"]) if event.get("event") == "store.waiting" else None


def _with_a_service(home: Home) -> str | None:
    event = _last_event(home, "supervisor")
    if event.get("event") != "service.exited" or event["code"] <= 0:  # one that was killed is soon back
        return None
    said = one_line(_last_line(home, event["service"]), 300)
    return f"The {event['service']} failed: {said} See {event['log']}, then: perdure up --restart"


def _last_event(home: Home, service: str) -> JsonObject:
    with suppress(ValueError):
        if isinstance(event := json.loads(_last_line(home, service)), dict):
            return event
    return {}


def _last_line(home: Home, service: str) -> str:
    """Empty unless it is recent."""
    with suppress(OSError, IndexError), home.log_file(service).open("rb") as log:
        if time.time() - (facts := os.fstat(log.fileno())).st_mtime < _RECENT_SECONDS:
            log.seek(max(facts.st_size - _TAIL_BYTES, 0))
            return log.read().decode(errors="replace").strip().splitlines()[-1]
    return ""
