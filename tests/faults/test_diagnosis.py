"""Reading a fault from the services' logs and files."""

import asyncio
import json
import os
import sqlite3
from contextlib import closing

import pytest

from perdure.client.checkup import check_up
from perdure.local import diagnosis
from perdure.settings.home import Home

LOCK = 'time=2030-01-01T10:00:00.000 level=ERROR error="database is locked (5) (SQLITE_BUSY)"'
WAITING = json.dumps({"cause": "The store failed.", "event": "store.waiting", "timestamp": "2030-01-01T10:00:00Z"})


def exited(code):
    return json.dumps({"service": "worker", "code": code, "log": "worker.log", "event": "service.exited"})


@pytest.mark.parametrize(
    ("logs", "said"),
    [
        ({"server": [LOCK, 'time=2030-01-01T10:00:02.000 error="shard status unknown"']}, "is locked"),
        ({"server": [LOCK, 'time=2030-01-01T11:00:00.000 error="context canceled"']}, None),
        ({"server": [LOCK, "Temporal Metrics: http://localhost:1/metrics"]}, None),
        ({"worker": [WAITING, "2030-01-01T10:00:01Z WARN retried", WAITING[:-9]]}, "The store failed."),
        ({"supervisor": [exited(1)], "worker": ["Traceback", "ImportError: a"]}, "worker failed: ImportError: a"),
        ({"supervisor": [exited(1)], "worker": ["ImportError: a", '{"event": "worker.started"}']}, None),
        ({"supervisor": [exited(-9)], "worker": ["anything"]}, None),
    ],
)
def test_only_a_fault_that_may_still_hold_is_reported(logs, said, monkeypatch):
    monkeypatch.setattr(diagnosis, "RECENT_SECONDS", 600)
    home = Home.open()
    for service, lines in logs.items():
        home.log_file(service).write_text("\n".join(lines) + "\n")
    trouble = diagnosis.trouble_in(home)
    assert said in trouble if said else trouble is None
    for service in logs:
        os.utime(home.log_file(service), (0, 0))
    assert diagnosis.trouble_in(home) is None


def test_doctor_finds_damage_that_no_query_has_met_yet():
    home = Home.open()
    for path in (home.store_file, home.temporal_file):
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript("PRAGMA page_size = 4096; CREATE TABLE seldom_read (a)")
        path.write_bytes(path.read_bytes()[:4096] + b"x" * 4096)
    assert [each.name for each in asyncio.run(check_up()) if "is damaged" in each.detail] == ["store", "temporal"]
