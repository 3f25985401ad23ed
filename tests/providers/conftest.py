from contextlib import closing

import pytest

from support.hosted import Hosted


@pytest.fixture(scope="module", params=["claude-code", "codex"])
def _shared_hosted(request):
    with closing(Hosted(request.param)) as hosted:
        yield hosted


@pytest.fixture
def hosted(_shared_hosted):
    _shared_hosted.model.reset()
    _shared_hosted.trap.caught.clear()
    yield _shared_hosted
    assert (_shared_hosted.model.faults, _shared_hosted.trap.caught) == ([], [])
