"""Finds out what is blocking the local services. They retry by themselves, and give the reason only in their logs."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from perdure.common.text import one_line
from perdure.common.values import JsonObject
from perdure.settings.home import Home
from perdure.store.disk import full_disk
from perdure.store.sqlite import DAMAGED, LOCKED

RECENT_SECONDS = 15
"""The age up to which a log line is recent. It exceeds any retry delay, so a lasting fault is always found."""
_TAIL_BYTES = 200_000
_MOMENT = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")
_STARTED = ("Temporal Metrics:", '"worker.started"', '"services.ready"')


def trouble_in(home: Home) -> str | None:
    """Returns what is blocking the services and how to fix it, or None. It reads only files, and little of each."""
    return full_disk(home.path) or _temporal_file_trouble(home) or _store_trouble(home) or _service_trouble(home)


def damaged_temporal(home: Home) -> str:
    return (
        f"Temporal's database, {home.temporal_file}, is damaged. The store still has every run's work. After perdure "
        "down, move the file aside with its -wal and -shm files. Then perdure resume each open run, and add any "
        "schedules again."
    )


def _temporal_file_trouble(home: Home) -> str | None:
    for line in _recent_lines(home, "server"):
        if LOCKED in line:
            return (
                f"Temporal's database, {home.temporal_file}, is locked. Close the other program that is writing to it."
            )
        if any(words in line for words in DAMAGED):
            return damaged_temporal(home)
    return None


def _store_trouble(home: Home) -> str | None:
    return _recent_event(home, "worker", "store.waiting").get("cause")


def _service_trouble(home: Home) -> str | None:
    if (event := _recent_event(home, "supervisor", "service.exited")).get("code", 0) <= 0:
        return None  # a service that was killed is soon restarted
    if not (said := next(_recent_lines(home, event["service"]), None)):
        return None  # it has started again
    return f"The {event['service']} failed: {one_line(said, 300)} See {event['log']}, then: perdure up --restart"


def _recent_event(home: Home, service: str, name: str) -> JsonObject:
    for line in _recent_lines(home, service):
        if line.startswith("{") and f'"event": "{name}"' in line:
            with suppress(ValueError):
                return dict(json.loads(line))
    return {}


def _recent_lines(home: Home, service: str) -> Iterator[str]:
    """Yields the recent lines of a service's log, newest first, back to when the service last started."""
    try:
        with home.log_file(service).open("rb") as log:
            if (age := time.time() - (facts := os.fstat(log.fileno())).st_mtime) > RECENT_SECONDS:
                return
            log.seek(max(facts.st_size - _TAIL_BYTES, 0))
            lines = log.read().decode(errors="replace").splitlines()
    except OSError:
        return
    newest = None
    for line in filter(None, reversed(lines)):
        if any(words in line for words in _STARTED):
            return
        if found := _MOMENT.search(line):  # the server logs no time zone, so ages are relative to the newest line
            with suppress(ValueError):
                newest = newest or datetime.fromisoformat(found[0])
                if age + (newest - datetime.fromisoformat(found[0])).total_seconds() > RECENT_SECONDS:
                    return
        yield line
