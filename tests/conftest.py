import asyncio
import gc
import os
import shutil
import signal
from contextlib import closing
from datetime import UTC, datetime
from unittest import mock

import pytest

from perdure.settings.programs import Program
from support.lab import Folder, Lab, scratch_environment
from support.postgres import Postgres
from support.receiver import Receiver

# A shell starts a background job with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


# Begun last, one of these would keep the suite going long after the rest had ended.
_LONGEST_FILES = ("crashes", "chaos", "outages", "trees", "migrate", "temporal", "services", "repositories", "manual")

gc.set_threshold(100_000)  # the libraries under test make a million objects, which every full collection walks


def pytest_collection_finish():
    gc.freeze()


def pytest_collection_modifyitems(config, items):
    if not os.environ.get("CI"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("ci_only")])
        items[:] = [item for item in items if not item.get_closest_marker("ci_only")]
    order = {f"test_{name}": at for at, name in enumerate(_LONGEST_FILES)}
    items.sort(key=lambda item: order.get(item.path.stem, len(order)))
    for item in items:  # a group runs in one process, which starts the services that it needs once
        is_uncached = hasattr(item, "callspec") and item.callspec.params.get("_shared_lab") == "uncached"
        item.add_marker(pytest.mark.xdist_group("uncached" if is_uncached else item.nodeid.partition("::")[0]))


@pytest.fixture(autouse=True)
def _scratch_environment(tmp_path_factory):
    """No test sees the caller's home, keys or endpoints."""
    with mock.patch.dict(os.environ, scratch_environment(tmp_path_factory.mktemp("machine")), clear=True):
        yield


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "work space")


@pytest.fixture(scope="session")
def _shared_labs(tmp_path_factory):
    """With the workflow cache off, every workflow task replays the run from its start."""
    caches = {"cached": {}, "uncached": {"PERDURE_CACHED_RUNS": "0"}}
    labs = {name: Lab(tmp_path_factory.mktemp("lab"), TZ="Asia/Tokyo", **cache) for name, cache in caches.items()}
    yield labs
    for lab in labs.values():
        lab.close()


@pytest.fixture(params=["cached", "uncached"])
def _shared_lab(request, _shared_labs):
    return _shared_labs[request.param]


@pytest.fixture
def lab(_scratch_environment, _shared_lab, folder):
    """Services that other tests share in turn, with a fresh workspace and model. A test may kill them."""
    os.environ.update(_shared_lab.env)
    _shared_lab.workspace, _shared_lab.since = folder, datetime.now(UTC)
    _shared_lab.model.reset()
    yield _shared_lab
    _shared_lab.tidy()
    assert _shared_lab.model.faults == []


@pytest.fixture
def empty_inbox(lab):
    """Afterwards, the test's schedules are removed."""

    async def dismiss_all(client):
        for summary in await client.inbox():
            await client.run(summary.run_id).dismiss()

    async def remove_schedules(client):
        for schedule in await client.schedules():
            await client.schedule(schedule.name).remove()

    lab.client(dismiss_all)
    yield
    lab.client(remove_schedules)


@pytest.fixture
def own_lab(_scratch_environment, tmp_path):
    """For tests that need an empty home, or services with an environment of their own. Starting those takes seconds."""
    lab = Lab(tmp_path)
    os.environ.update(lab.env)
    yield lab
    lab.close()
    assert lab.model.faults == []


@pytest.fixture
def node(lab):
    """On the PATH of the runs that the test starts."""
    program = asyncio.run(Program("npm", "nodejs", "26.10.0").ensure())
    if not shutil.which("npm"):
        os.environ["PATH"] += os.pathsep + str(program.parent)


@pytest.fixture(scope="session")
def postgres():
    with closing(Postgres()) as server:
        yield server


@pytest.fixture
def receiver():
    with closing(Receiver()) as server:
        yield server
